"""Each fast form against the paper's equation written naively."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import SAHomoConfig
from kornia_sahomo.models.attention import MultiScaleLinearAttention
from kornia_sahomo.models.heads import AnySizeHeads, Heatmaps, cell_grid
from kornia_sahomo.models.refiner import local_correlation
from kornia_sahomo.models.similarity import CSMB, sinkhorn


def test_attention_is_equation_1_for_every_head_and_scale():
    layer = MultiScaleLinearAttention(8, 2, (3, 5)).double()
    x, source = torch.randn(2, 3, 4, 8).double(), torch.randn(2, 5, 6, 8).double()
    queries = (F.elu(layer.query(x)) + 1).flatten(1, 2).split(4, dim=-1)
    keys = (F.elu(layer.key(source)) + 1).flatten(1, 2).split(4, dim=-1)
    values = layer.value(source).flatten(1, 2).split(4, dim=-1) * 3
    heads = [
        (q @ k.mT) @ v / (q @ k.mT).sum(-1, keepdim=True)
        for q, k, v in zip(queries, keys, values, strict=True)
    ]
    assert len(heads) == 6
    torch.testing.assert_close(
        layer(layer.prepare(x), layer.prepare(source)),
        layer.merge(torch.cat(heads, -1)).view(x.shape),
        atol=1e-6,
        rtol=0,
    )


def test_similarity_is_equations_2_and_3_up_to_a_constant_in_each_row():
    config = SAHomoConfig(temperature=0.3)
    block = CSMB(config).double()
    template, search = torch.randn(1, 3, 4, 64).double(), torch.randn(1, 5, 2, 64).double()
    one = template.permute(0, 3, 1, 2)
    granularities = one, block.wider(one), block.widest(block.wider(one))
    naive = sum(search.flatten(1, 2) @ features.flatten(2) / 64 for features in granularities)
    torch.testing.assert_close(
        block(template, search)[0], (naive - naive.mean(dim=1)).mT / config.temperature
    )


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 6), st.sampled_from([0.1, 3.0, 100.0]))
def test_sinkhorn_is_equations_4_to_6(rows, columns, iterations, spread):
    scores = spread * torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(rows))
    naive = scores.double()
    for _ in range(iterations):
        naive = naive.log_softmax(dim=-1).log_softmax(dim=-2)
    found = sinkhorn(scores, iterations).exp().double()
    torch.testing.assert_close(found, naive.softmax(dim=-1), atol=1e-4, rtol=0)


def test_capped_columns_resolve_a_contested_cell_and_leave_empty_ones_empty():
    scores = torch.tensor([[[5.0, 0.0, -9.0], [5.0, 4.5, -9.0]]])
    assignment = sinkhorn(scores, 5, capped_columns=True).exp()[0]
    assert assignment.argmax(dim=1).tolist() == [0, 1]
    assert assignment[:, 2].max() < 1e-4


@pytest.mark.parametrize("capped", [False, True])
def test_sinkhorn_gradient(capped):
    scores = torch.randn(1, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda s: sinkhorn(s, 3, capped), scores)


def test_matches_are_equations_7_to_9():
    cells = cell_grid((2, 3), torch.device("cpu"))[None, None]
    logits = torch.tensor([[[0.0, 1, 0, 0, 0, 3]]])
    offsets = torch.zeros(1, 1, 6, 2)
    offsets[0, 0, 5] = torch.tensor([0.25, -0.5])
    positions, confidence = Heatmaps(torch.zeros(1, 2), cells, logits, offsets, 16).matches()
    assert positions.tolist() == [[[36.0, 8.0]]]
    assert confidence.item() == pytest.approx(0.9526, abs=1e-4)


def test_any_size_heads_read_the_right_neighbourhood():
    heads, scores = AnySizeHeads(SAHomoConfig()), 4 * torch.randn(2, 3, 4, 5)
    cells = torch.stack([torch.randint(5, (6, 2)), torch.randint(4, (6, 2))], dim=-1)
    strength = (1 + (scores - scores.amax(dim=(2, 3), keepdim=True)) / heads.SCORE_RANGE).relu()
    padded, found = (
        F.pad(strength, (2, 2, 2, 2, 1, 1, 1, 1)),
        heads._neighbourhoods(scores.view(1, 6, 20), cells[None], (2, 3), (4, 5))[0],
    )
    for keypoint, candidate in product(range(6), range(2)):
        (row, column), (x, y) = divmod(keypoint, 3), cells[keypoint, candidate]
        expected = padded[row : row + 3, column : column + 3, y : y + 5, x : x + 5]
        torch.testing.assert_close(found[keypoint, candidate], expected.flatten())


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 4))
def test_local_correlation_is_equation_10(height, width, radius):
    template, search = torch.randn(2, 2, 3, height, width, generator=torch.Generator().manual_seed(0))
    padded, shifts = F.pad(search, (radius,) * 4), range(2 * radius + 1)
    naive = [(template * padded[..., v : v + height, u : u + width]).sum(1) for v in shifts for u in shifts]
    torch.testing.assert_close(local_correlation(template, search, radius), torch.stack(naive, dim=1))
