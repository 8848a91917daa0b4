"""A-KPConv in a model of your own: learn to tell noisy lines from noisy planes, in any orientation."""

import torch
from torch_geometric.nn import global_mean_pool

from tp3d_apredator import AKPConv


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = AKPConv(1, 16, radius=0.6), AKPConv(16, 2, radius=0.6)
        self.norm = torch.nn.BatchNorm1d(16)

    def forward(self, pos: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.first(None, pos, batch=batch)).relu()
        return global_mean_pool(self.second(x, pos, batch=batch), batch)


torch.manual_seed(0)
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(60):
    is_plane = torch.randint(2, (16,))
    spreads = torch.tensor([[1, 0.03, 0.03], [0.4, 0.4, 0.03]])[is_plane]
    turns = torch.linalg.qr(torch.randn(16, 3, 3)).Q
    pos = (torch.randn(16, 60, 3) * spreads[:, None] @ turns).flatten(0, 1)
    logits = model(pos, torch.arange(16).repeat_interleave(60))
    torch.nn.functional.cross_entropy(logits, is_plane).backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"right on {(logits.argmax(1) == is_plane).float().mean():.0%} of the last batch")
