import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch_geometric.nn import MessagePassing, Sequential

from tests.apredator.dense import dense_convolution, padded_neighbours
from tp3d_apredator import AKPConv, KPConv
from tp3d_apredator.nn import sparse_convolution
from tp3d_apredator.nn.akpconv import as_matrix
from tp3d_apredator.nn.linear import linear

UTM = torch.tensor([500_000.1, 6_500_000.7, -3000.3], dtype=torch.float64)


def cloud(count=300, seed=0):
    return torch.rand(count, 3, generator=torch.Generator().manual_seed(seed)).double() * torch.tensor(
        [25, 25, 3]
    )


def edges(source, target, radius=4.25):
    return (torch.cdist(source, target) <= radius).nonzero().T


def lattice(*sides):
    return torch.cartesian_prod(*(torch.arange(side) for side in sides)).double() * 0.85


AWKWARD = {
    "scattered": cloud(),
    "flat grid": lattice(12, 12, 1),
    "cubic grid": lattice(6, 6, 6),
    "collinear": torch.arange(30).double()[:, None] * torch.tensor([0.3, 0.4, 0.1]).double(),
    "coincident": torch.ones(10, 3).double(),
    "single": torch.zeros(1, 3).double(),
    "two": torch.tensor([[0, 0, 0], [1, 2, 0.5]]).double(),
    "isolated": lattice(3, 3, 1) * 100,
}


@pytest.mark.parametrize("layer", [AKPConv, partial(AKPConv, frames="stretch"), KPConv])
@given(seed=st.integers(0, 19), radius=st.sampled_from([5.0, 6.3, 7.7, 9.0]), fuse=st.booleans())
def test_outputs_and_gradients_equal_the_dense_equations(layer, seed, radius, fuse):
    # In one cloud of some hundreds, and none of these, rounding decides a neighbour or an axis's sign.
    torch.manual_seed(seed)
    pos, conv = cloud(seed=seed), layer(5, 7, radius)
    conv.fuse = fuse
    x = torch.randn(len(pos), 5, requires_grad=True)
    neighbours = padded_neighbours(edges(pos, pos, radius), len(pos), len(pos))
    results = []
    for out in (conv(x, pos), dense_convolution(conv, x.double(), pos, pos, neighbours).float()):
        results.append([out, *torch.autograd.grad(out.square().sum(), [x, conv.weight])])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_a_case_worked_by_hand():
    conv = KPConv(1, 1, radius=4, sigma=2, kernel_size=1)
    torch.nn.init.constant_(conv.weight, 3)
    out = conv(torch.tensor([[1.0], [10.0]]), torch.tensor([[0.0, 0, 0], [1, 0, 0]]))
    assert out.flatten().tolist() == [3 * (1 + 10 / 2) / 2, 3 * (1 / 2 + 10) / 2]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("options", [{}, {"signs": "world"}, {"frames": "stretch"}], ids=str)
@pytest.mark.parametrize("name", AWKWARD)
def test_path_edge_order_batch_and_utm_change_nothing(name, options, fuse):
    pos, conv = AWKWARD[name], AKPConv(4, 6, **options)
    x = torch.randn(len(pos), 4)
    expected, conv.fuse = conv(x, pos), fuse
    graph = edges(pos, pos, 4.2500001)
    other = cloud(50, seed=1) / 5
    batch = torch.tensor([0] * len(other) + [1] * len(pos))
    for out in (
        conv(x, pos, graph[:, torch.randperm(graph.shape[1])]),
        conv(x, pos, graph[:, graph[0] != graph[1]]),
        conv(x, pos + UTM),
        conv(torch.cat([torch.randn(50, 4), x]), torch.cat([other, pos]), batch=batch)[50:],
    ):
        torch.testing.assert_close(out, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("moving", [False, True])
@pytest.mark.parametrize("name", AWKWARD)
def test_degenerate_neighbourhoods_stay_finite(name, moving):
    pos, conv = AWKWARD[name].float().requires_grad_(moving), AKPConv(4, 6)
    x = torch.randn(len(pos), 4, requires_grad=True)
    out = conv(x, pos)
    gradients = torch.autograd.grad(out.square().sum(), [x, conv.weight] + [pos] * moving)
    assert all(value.isfinite().all() and value.numel() for value in (out, *gradients))
    assert out.abs().sum() > 0


@pytest.mark.parametrize(("sources", "targets"), [(20, 3), (0, 3), (20, 0), (0, 0)])
def test_empty_neighbourhoods_give_zeros(sources, targets):
    conv, x = AKPConv(4, 6), torch.randn(sources, 4, requires_grad=True)
    pos = cloud(sources), cloud(targets) + 1000
    for out in (conv((x, None), pos), conv((x, None), pos, torch.empty(2, 0, dtype=torch.long))):
        out.sum().backward()
        assert torch.equal(out, torch.zeros(targets, 6))
        assert not x.grad.any() and not conv.weight.grad.any()


def test_bipartite_and_sparse_input():
    source, target, conv = cloud(), cloud(40, seed=1), AKPConv(4, 6)
    x, graph = torch.randn(300, 4), edges(source, target)
    expected = dense_convolution(conv, x.double(), source, target, padded_neighbours(graph, 300, 40)).float()
    adjacency = torch.sparse_coo_tensor(
        graph.flip(0), torch.ones(graph.shape[1]), (40, 300), check_invariants=True
    )
    batches = torch.zeros(300).long(), torch.zeros(40).long()
    for options in ({}, {"edge_index": graph}, {"edge_index": adjacency.coalesce()}, {"batch": batches}):
        torch.testing.assert_close(conv((x, None), (source, target), **options), expected)


def test_rotation_and_unit_of_length_change_nothing():
    pos, x, conv, tiny = cloud(), torch.randn(300, 4), AKPConv(4, 6), AKPConv(4, 6, radius=0.00425)
    tiny.weight = conv.weight
    turned = pos @ torch.from_numpy(Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix())
    torch.testing.assert_close(conv(x, turned), conv(x, pos))
    torch.testing.assert_close(tiny(x, pos / 1000), conv(x, pos))
    assert not torch.allclose((world := AKPConv(4, 6, signs="world"))(x, turned), world(x, pos), atol=1e-3)


@pytest.mark.parametrize("normalization", ["count", "influence", "none"])
def test_the_edge_by_edge_path_agrees(normalization):
    pos, x, conv = cloud(), torch.randn(300, 4), AKPConv(4, 6, normalization=normalization, sigma=6.0)
    fused, messages = conv(x, pos), []
    conv.fuse = False
    conv.register_message_forward_hook(lambda _module, _inputs, out: messages.append(out.shape))
    torch.testing.assert_close(conv(x, pos), fused, atol=1e-5, rtol=1e-4)
    assert [shape[1:] for shape in messages] == [(15, 4)]
    matrix = as_matrix(*conv.influence(pos, pos, edges(pos, pos))[:2], 300, 300)  # As on CUDA.
    conv.fuse = True
    torch.testing.assert_close(conv.convolve(x, matrix), fused, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("frames", ["pca", "stretch"])
@pytest.mark.parametrize("name", ["scattered", "flat grid"])
def test_float32_frames_agree_with_the_fast_paths_float64(name, frames):
    pos, conv = (AWKWARD[name] / 0.85).float(), AKPConv(4, 6, frames=frames)
    x = torch.randn(len(pos), 4)
    expected, conv.fuse = conv(x, pos), False
    torch.testing.assert_close(conv(x, pos), expected, atol=2e-4, rtol=0)


def test_the_fused_path_runs_in_training():
    conv, calls = AKPConv(4, 6).train(), []
    conv.register_message_and_aggregate_forward_hook(lambda *_: calls.append(1))
    conv(torch.randn(300, 4, requires_grad=True), cloud()).sum().backward()
    assert isinstance(conv, MessagePassing) and calls == [1]


def test_gradcheck_across_blocks(monkeypatch):
    monkeypatch.setattr(sparse_convolution, "_BLOCK_FLOATS", 1)
    conv, pos = AKPConv(2, 2).double(), cloud(600)
    inputs = torch.randn(600, 2).double().requires_grad_(), conv.weight

    def call(x, weight):
        return torch.func.functional_call(conv, {"weight": weight}, (x, pos))

    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)


def test_gradcheck_of_positions():
    conv, x = KPConv(2, 2).double(), torch.randn(12, 2).double()
    assert torch.autograd.gradcheck(lambda pos: conv(x, pos), (cloud(12) / 5).requires_grad_())


def test_low_precision_takes_the_path_that_a_gpu_takes():
    pos, x, conv = cloud(), torch.randn(300, 4), AKPConv(4, 6)
    out = copy.deepcopy(conv).bfloat16()(x.bfloat16(), pos)
    torch.testing.assert_close(out.float(), conv(x, pos), atol=0.01, rtol=0)
    with torch.autocast("cpu"):
        mixed = conv(x.bfloat16().requires_grad_(), pos)
        mixed.sum().backward()
    torch.testing.assert_close(mixed, conv(x, pos), atol=0.01, rtol=0)


def test_it_drops_into_models():
    pos, conv = cloud(), AKPConv(1, 6)
    expected = conv(torch.ones(300, 1), pos)
    model = Sequential("x, pos, edge_index", [(conv, "x, pos, edge_index -> x"), torch.nn.Identity()])
    for variant in (model, torch.compile(model, backend="eager"), pickle.loads(pickle.dumps(conv))):
        torch.testing.assert_close(variant(None, pos, edges(pos, pos)), expected)
    assert repr(conv) == "AKPConv(1, 6, radius=4.25)"
    model.reset_parameters()
    assert not torch.allclose(conv(None, pos), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AKPConv(4, 6, radius=0), "positive"),
        (lambda: AKPConv(-2, 6), "positive"),
        (lambda: AKPConv(4, 6, frames="round"), "frames"),
        (lambda: AKPConv(4, 6, signs="up"), "signs"),
        (lambda: AKPConv(4, 6)(torch.ones(300, 5), cloud()), "x must be"),
        (lambda: AKPConv(1, 6)(None, cloud()[:, :2]), "pos must be"),
        (lambda: AKPConv(1, 6)(None, cloud() * np.nan), "NaN"),
        (lambda: AKPConv(1, 6)(None, cloud(), batch=torch.zeros(3).long()), "batch"),
        (lambda: AKPConv(1, 6)(None, cloud(), torch.tensor([[0], [300]])), "within"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call()


@torch.no_grad()
def test_large_products_equal_torch():
    x, weight = torch.randn(2000, 200), torch.randn(50, 200)
    torch.testing.assert_close(linear(x, weight), x @ weight.T, atol=1e-4, rtol=1e-4)
