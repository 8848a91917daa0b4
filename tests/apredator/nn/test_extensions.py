"""With compiled torch-cluster and torch-scatter. ``.ci/extensions`` builds them and runs this."""

import pytest
import torch
import torch_geometric

from tp3d_apredator import AKPConv
from tp3d_apredator.nn import extensions

torch_cluster = pytest.importorskip("torch_cluster")
torch_scatter = pytest.importorskip("torch_scatter")

POS = torch.rand(900, 3, generator=torch.Generator().manual_seed(0)).double() * 12
BATCH = torch.arange(900) // 450
X = torch.randn(900, 4, generator=torch.Generator().manual_seed(1))


def test_it_takes_torch_clusters_edges():
    conv, centres = AKPConv(4, 6), torch_cluster.fps(POS, BATCH, 0.2, random_start=False)
    within = torch_cluster.radius_graph(POS, conv.radius, BATCH, max_num_neighbors=900)
    pooling = torch_cluster.radius(POS, POS[centres], conv.radius, BATCH, BATCH[centres], 900).flip(0)
    expected = conv(X, POS, batch=BATCH)
    torch.testing.assert_close(conv(X, POS, within), expected)
    torch.testing.assert_close(conv((X, None), (POS, POS[centres]), pooling), expected[centres])


@pytest.mark.parametrize("batch", [None, BATCH])
def test_its_own_graph_is_the_same_through_torch_cluster(monkeypatch, batch):
    conv, caps = AKPConv(4, 6), []
    expected = conv(X, POS + 6e6, batch=batch)

    def search(*arguments, max_num_neighbors):
        caps.append(max_num_neighbors)
        return torch_cluster.radius(*arguments, max_num_neighbors=max_num_neighbors)

    assert extensions._radius_search() is torch_cluster.radius
    monkeypatch.setattr(extensions, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(extensions, "_radius_search", lambda: search)
    torch.testing.assert_close(conv(X, POS + 6e6, batch=batch), expected)
    assert caps == [64, 256]


def test_the_edge_by_edge_path_agrees_with_torch_scatter():
    conv, edges = AKPConv(4, 6), torch_cluster.radius_graph(POS, 4.25, loop=True, max_num_neighbors=900)
    expected, messages = conv(X, POS), []
    conv.fuse = False
    conv.register_message_forward_hook(lambda _module, _inputs, out: messages.append(out))
    torch.testing.assert_close(conv(X, POS), expected)
    targets = edges[1].sort().values
    summed = torch_scatter.scatter_sum(messages[0], torch.cat([targets, torch.arange(900)]), dim=0)
    torch.testing.assert_close(summed.flatten(1) @ conv.weight.flatten(0, 1), expected)
    assert torch_geometric.typing.WITH_TORCH_SCATTER
