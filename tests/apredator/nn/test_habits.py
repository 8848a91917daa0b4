"""What torch and PyG let a user do with any layer."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks

from tp3d_apredator import AKPConv

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")


def inputs(count=60, seed=0, loops=False):
    generator = torch.Generator().manual_seed(seed)
    x, pos = torch.randn(count, 4, generator=generator), torch.rand(count, 3, generator=generator)
    near = (torch.cdist(pos, pos) < 0.5).fill_diagonal_(loops)
    return x, pos, near.nonzero().T.contiguous()


def same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def exported(conv):
    points, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    return torch.export.export(conv, inputs(), dynamic_shapes=({0: points}, {0: points}, {1: edges})).module()


@pytest.mark.parametrize(
    ("convert", "frames"),
    [
        (exported, "pca"),
        (lambda conv: torch.compile(conv, fullgraph=True, backend="aot_eager"), "stretch"),
        (lambda conv: torch.jit.trace(conv, inputs(), check_trace=False), "pca"),
        (torch.jit.script, "pca"),
    ],
    ids=["export", "compile", "trace", "script"],
)
def test_a_captured_layer_serves_another_cloud(convert, frames):
    conv, other = AKPConv(4, 8, 0.5, frames), inputs(70, seed=1, loops=True)
    same(convert(conv)(*other), conv(*other))


def test_grad_and_vmap():
    conv, (x, pos, edges) = AKPConv(4, 8, 0.5), inputs()
    (expected,) = torch.autograd.grad(conv(x.requires_grad_(), pos, edges).square().sum(), x)
    same(torch.func.grad(lambda x: conv(x, pos, edges).square().sum())(x), expected)
    clouds = torch.stack([pos, pos * torch.tensor([0.5, 1, 1])])
    same(
        torch.vmap(lambda pos: conv(x, pos, edges))(clouds), torch.stack([conv(x, p, edges) for p in clouds])
    )


class NoFloat64OnTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        out = operator(*arguments, **options or {})
        assert not (isinstance(out, torch.Tensor) and out.is_meta and out.dtype == torch.float64), operator
        return out


@pytest.mark.parametrize("frames", ["pca", "stretch"])
def test_on_a_device_that_the_host_cannot_read(frames):
    with torch.device("meta"):
        conv = AKPConv(4, 8, 0.5, frames)
    with NoFloat64OnTheDevice():
        conv(*(part.to("meta") for part in inputs())).sum().backward()
    assert conv.weight.grad.is_meta
    conv.to_empty(device="cpu").reset_parameters()
    same(conv.kernel_points, AKPConv(4, 8, 0.5).kernel_points)


def test_a_lazy_width_comes_from_the_input_or_from_stored_weights():
    first, second = AKPConv(-1, 8, 0.5), AKPConv(-1, 8, 0.5)
    second.load_state_dict(first.state_dict())
    out = first(*inputs())
    second.load_state_dict(first.state_dict())
    assert repr(second) == "AKPConv(4, 8, radius=0.5)" and out.std() > 0
    same(second(*inputs()), out)


def test_weights_for_another_radius_are_refused():
    with pytest.raises(RuntimeError, match=r"radius of 0\.5, not 4\.25"):
        AKPConv(4, 8).load_state_dict(AKPConv(4, 8, 0.5).state_dict())


@pytest.mark.parametrize("loops", [False, True])
def test_an_explainers_mask_weighs_each_edge(loops):
    conv, (x, pos, edges) = AKPConv(4, 8, 0.5), inputs(loops=loops)
    plain, silenced = conv(x, pos, EdgeIndex(edges)), conv(x * (torch.arange(60) != 7)[:, None], pos, edges)
    set_masks(conv, (edges[0] != 7).float(), edges, apply_sigmoid=False)
    masked = conv(x, pos, edges)
    same(masked[8:], silenced[8:])
    same(masked[7], plain[7])  # A point always hears itself.
