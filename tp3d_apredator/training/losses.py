"""The circle, overlap and matchability losses (equations 3 and 4), and a contrastive one."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cross_entropy, softplus

from tp3d_apredator.models.apredator import Described, Description

POSITIVE_MARGIN, NEGATIVE_MARGIN, CIRCLE_SCALE = 0.1, 1.4, 16.0
ANCHORS = 256
CONTRASTIVE_TEMPERATURE = 0.06


class Radii(NamedTuple):
    """Points are the same within ``positive``, different beyond ``safe``, and matched within ``matched``."""

    positive: float = 1.5
    safe: float = 4.5
    matched: float = 2.0


class Truth(NamedTuple):
    """For one cloud: its points in the pair's shared frame, and each one's nearest in the other cloud."""

    points: Tensor
    partner: Tensor
    anchors: Tensor  # A random few of the points that have a partner.
    overlaps: Tensor


def circle_loss(feature_distances: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Equations 3 and 4, over the rows with both kinds of partner. The weights alpha carry no gradient."""
    terms = []
    for excess, kind in (
        (feature_distances - POSITIVE_MARGIN, positive),
        (NEGATIVE_MARGIN - feature_distances, negative),
    ):
        terms.append(
            (CIRCLE_SCALE * excess.detach().relu() * excess).masked_fill(~kind, -50).logsumexp(dim=1)
        )
    usable = positive.any(dim=1) & negative.any(dim=1)
    # Predator divides by the scale, which keeps the three losses comparable.
    return (softplus(terms[0] + terms[1]) * usable).sum() / usable.sum().clamp(min=1) / CIRCLE_SCALE


def balanced_cross_entropy(chances: Tensor, labels: Tensor) -> Tensor:
    """Each class is weighted by the other's share."""
    labels = labels.to(chances.dtype)
    share = labels.mean()
    return binary_cross_entropy(chances, labels, labels * (1 - share) + (1 - labels) * share)


def pair_losses(
    descriptions: Described, truths: Sequence[Truth], radii: Radii, balanced: bool
) -> dict[str, Tensor]:
    """Each loss averaged over both directions, and the share of anchors whose best match is right."""
    one_way = [
        _one_way(descriptions[i], descriptions[1 - i], truths[i], truths[1 - i], radii, balanced)
        for i in (0, 1)
    ]
    return {name: (one_way[0][name] + one_way[1][name]) / 2 for name in one_way[0]}


def _one_way(
    own: Description, other: Description, truth: Truth, other_truth: Truth, radii: Radii, balanced: bool
) -> dict[str, Tensor]:
    anchors, partners = truth.anchors, truth.partner[truth.anchors]
    descriptors, places = own.descriptors.index_select(0, anchors), truth.points[anchors]
    similarity = (descriptors / CONTRASTIVE_TEMPERATURE) @ other.descriptors.T
    best = similarity.detach().max(dim=1).indices
    matched = (other_truth.points[best] - places).norm(dim=1) < radii.matched
    among_partners = descriptors @ other.descriptors.index_select(0, partners).T
    apart = torch.cdist(places, other_truth.points[partners])
    feature_distances = (2 - 2 * among_partners).clamp(min=1e-6).sqrt()
    if balanced:
        overlap = balanced_cross_entropy(own.overlap, truth.overlaps)
        matchability = balanced_cross_entropy(own.matchability[anchors], matched)
    else:  # True chances, which are far sharper to sample by. No match outside the overlap is right.
        overlaps = truth.overlaps.float()
        overlap = binary_cross_entropy(own.overlap, overlaps)
        outside = binary_cross_entropy(own.matchability, torch.zeros_like(overlaps), 1 - overlaps)
        matchability = (binary_cross_entropy(own.matchability[anchors], matched.float()) + outside) / 2
    return {
        "circle": circle_loss(feature_distances, apart < radii.positive, apart > radii.safe),
        # Not in the paper: every point of the other cloud is a negative, as it is when matching.
        "contrastive": cross_entropy(similarity, partners),
        "overlap": overlap,
        "matchability": matchability,
        "matched": matched.float().mean(),
    }
