"""A-KPConv where PointNetConv would stand: a small U-net that finds wires above a floor, in the unit cube."""

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import BatchNorm

from tp3d_apredator import AKPConv


def scene() -> Data:
    floor = torch.rand(300, 3) * torch.tensor([1, 1, 0.02])
    wire = torch.lerp(*torch.rand(2, 3), torch.rand(40, 1)) + 0.005 * torch.randn(40, 3)
    order, turn = torch.randperm(340), torch.linalg.qr(torch.randn(3, 3)).Q
    return Data(pos=torch.cat([floor, wire])[order] @ turn, y=(order >= 300).long())


class Block(torch.nn.Module):
    def __init__(self, inputs: int, outputs: int, radius: float) -> None:
        super().__init__()
        self.conv, self.norm = AKPConv(inputs, outputs, radius), BatchNorm(outputs)

    def forward(self, x: object, pos: object, batch: object) -> torch.Tensor:
        return self.norm(self.conv(x, pos, batch=batch)).relu()


class Segmenter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.down, self.up = Block(1, 16, 0.12), Block(16, 32, 0.15), Block(32, 16, 0.2)
        self.head = torch.nn.Linear(32, 2)

    def forward(self, pos: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        fine = self.first(None, pos, batch)
        coarse = self.down((fine, None), (pos, pos[::4]), (batch, batch[::4]))
        wide = self.up((coarse, None), (pos[::4], pos), (batch[::4], batch))
        return self.head(torch.cat([fine, wide], dim=1))


torch.manual_seed(0)
model = Segmenter()
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(80):
    scenes = Batch.from_data_list([scene() for _ in range(6)])
    torch.nn.functional.cross_entropy(model(scenes.pos, scenes.batch), scenes.y).backward()
    optimizer.step()
    optimizer.zero_grad()

scenes = Batch.from_data_list([scene() for _ in range(30)])
found, wires = model.eval()(scenes.pos, scenes.batch).argmax(1) == 1, scenes.y == 1
print(f"IoU of the wires in new scenes: {(found & wires).sum() / (found | wires).sum():.2f}")
