"""The paper's four losses (equations 11-18), one for the any-size decoder's flow, and the descriptor's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kornia_sahomo.models.decoders import FlowField
from kornia_sahomo.models.descriptor import PATCH, STRIDE, TEMPERATURE
from kornia_sahomo.models.fitting import project
from kornia_sahomo.models.heads import Heatmaps, cell_grid
from kornia_sahomo.models.network import Stages

FOCAL_ALPHA = 0.95
OFFSET_WEIGHT = 1e-3
POSITIVE_RANGE = 1.0
FGO_BETA, FGO_EPSILON = 0.85, 0.1
_NEGLIGIBLE = -5.0  # a negative with this log-assignment costs 2e-8, and nearly all lie below it


def focal(log_correct: Tensor) -> Tensor:
    """The standard focal loss with gamma = 2, before its class weight. Equation 13 is misprinted."""
    return -(1 - log_correct.exp()).square() * log_correct


def true_positions(search_from_template: Tensor, points: Tensor, displacement: Tensor | None) -> Tensor:
    """Where (N, 2) template pixels lie in the search images.

    The (B, 2, H, W) `displacement` is what relief adds to each pixel before the homography maps it.
    It is NaN, and so is the result, where either image hides the pixel.
    """
    if displacement is not None:
        column, row = points.long().unbind(dim=-1)
        points = points + displacement[: len(search_from_template), :, row, column].mT
    return project(search_from_template, points)


def _nearest_cells(cells: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Row-major indices for (..., 2) positions on a grid, and whether each is on it."""
    x, y = cells.nan_to_num(-1, -1, -1).round().long().unbind(dim=-1)
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    return (y * columns + x) * inside, inside


def similarity_loss(
    log_assignment: Tensor, search_from_template: Tensor, stride: int, displacement: Tensor | None = None
) -> Tensor:
    """Equation 12, averaged over the batch."""
    _, rows, columns, search_rows, search_columns = log_assignment.shape
    centres = stride * cell_grid((rows, columns), log_assignment.device).to(search_from_template.dtype)
    truth = true_positions(search_from_template, centres, displacement)
    partners, inside = _nearest_cells(truth / stride, search_rows, search_columns)
    flat = log_assignment.flatten(1, 2).flatten(2)
    matched = flat.gather(-1, partners[..., None])[..., 0][inside]

    def as_negative(log_share: Tensor) -> Tensor:
        share = log_share[log_share > _NEGLIGIBLE].exp()
        return -(share.square() * (1 + 1e-5 - share).log()).sum()

    # Summing over every entry and taking the positives out again spares a mask of the matrix's size.
    negatives = as_negative(flat) - as_negative(matched)
    return (FOCAL_ALPHA * focal(matched).sum() + (1 - FOCAL_ALPHA) * negatives) / len(flat)


def positive_cells(heatmaps: Heatmaps, truth: Tensor) -> Tensor:
    """Equation 15, for true positions (B, K, 2)."""
    return (heatmaps.cells - truth[:, :, None] / heatmaps.stride).abs().amax(dim=-1) <= POSITIVE_RANGE


def position_loss(heatmaps: Heatmaps, truth: Tensor, alpha: float = FOCAL_ALPHA) -> Tensor:
    """Equation 14."""
    positive = positive_cells(heatmaps, truth)
    log_correct = F.logsigmoid(torch.where(positive, heatmaps.logits, -heatmaps.logits))
    return (torch.where(positive, alpha, 1 - alpha) * focal(log_correct)).mean()


def offset_loss(heatmaps: Heatmaps, truth: Tensor, box: tuple[int, int]) -> Tensor:
    """Equation 16: the GIoU of two boxes of (width, height) `box`, about the prediction and the truth."""
    positive = positive_cells(heatmaps, truth)
    gap = (heatmaps.positions() - truth[:, :, None])[positive].abs() / truth.new_tensor(box)
    intersection, hull = (1 - gap).clamp_min(0).prod(dim=-1), (1 + gap).prod(dim=-1)
    union = 2 - intersection
    giou = intersection / union - (hull - union) / hull
    siblings = positive.sum(dim=-1, keepdim=True).expand_as(positive)[positive]
    return ((1 - giou) / siblings).sum() / truth[..., 0].numel()


def refiner_loss(offsets: list[Tensor], truth: Tensor) -> Tensor:
    """Equations 17 and 18, for (B, 4, 2) corner offsets. The norm is a mean over the eight numbers."""
    errors = (torch.stack(offsets) - truth).abs().mean(dim=(-2, -1))
    return (errors - (errors < FGO_BETA) / (errors + FGO_EPSILON)).sum() / max(len(truth), 1)


def flow_loss(field: FlowField, truth: Tensor) -> Tensor:
    """Not in the paper: a Student-t likelihood of each cell's flow, and whether a match is in reach."""
    visible = field.logits > -20
    in_reach = truth.abs().amax(dim=-1) <= field.reach
    error = torch.where(in_reach[..., None], field.flow - truth, 0.0)
    misfit = (error[..., None] * field.information * error[..., None, :]).sum(dim=(-2, -1))
    a, b, _, d = field.information.flatten(-2).unbind(dim=-1)
    surprise = 3 * torch.log1p(misfit / 4) - (a * d - b * b).clamp_min(1e-8).log() / 2
    presence = F.binary_cross_entropy_with_logits(field.logits, in_reach.to(truth.dtype), reduction="none")
    return ((surprise * in_reach + presence) * visible).mean()


def descriptor_loss(
    templates: Tensor, searches: Tensor, search_from_template: Tensor, displacement: Tensor | None
) -> Tensor:
    """InfoNCE on (B, rows, columns, C) descriptors: each patch picks its partner from the whole batch."""
    count, rows, columns, _ = searches.shape
    middle, device = (PATCH - 1) / 2, searches.device
    centres = STRIDE * cell_grid(templates.shape[1:3], device) + middle
    truth = (true_positions(search_from_template, centres, displacement) - middle) / STRIDE
    partners, inside = _nearest_cells(truth, rows, columns)
    partners = (partners + rows * columns * torch.arange(count, device=device)[:, None]).flatten()
    # Patches that mostly overlap the partner are neither right nor wrong.
    near = (truth[:, :, None] - cell_grid((rows, columns), device)).abs().amax(dim=-1) < 2
    ignored = torch.block_diag(*near).scatter_(1, partners[:, None], False)
    logits = (templates.flatten(0, 2) @ searches.flatten(0, 2).T / TEMPERATURE).masked_fill(
        ignored, -torch.inf
    )
    right = logits.gather(1, partners[:, None])[:, 0]
    surprise = logits.logsumexp(dim=1) + logits.logsumexp(dim=0)[partners] - 2 * right
    return (surprise * inside.flatten()).sum() / inside.sum().clamp_min(1)


def sahomo_losses(
    stages: Stages, search_from_template: Tensor, displacement: Tensor | None = None
) -> dict[str, Tensor]:
    """The weighted terms of equation 11. Their sum is the loss. For `displacement`, see `true_positions`."""
    # bfloat16 would put the targets whole pixels out.
    with torch.autocast(search_from_template.device.type, enabled=False):
        return _terms(stages, search_from_template.to(stages.initial.dtype), displacement)


def _terms(stages: Stages, search_from_template: Tensor, displacement: Tensor | None) -> dict[str, Tensor]:
    log_assignment, heatmaps = stages.coarse
    truth = true_positions(search_from_template, heatmaps.keypoints, displacement)
    rows, columns = log_assignment.shape[-2:]
    # A short list of candidates is not swamped by negatives as a whole map is.
    alpha = FOCAL_ALPHA if heatmaps.logits.shape[-1] == rows * columns else 0.5
    warped_from_template = stages.initial.inverse() @ search_from_template[: len(stages.initial)]
    true_offsets = project(warped_from_template, stages.corners) - stages.corners
    # No local window can recover a start that is a quarter of the template away.
    near = true_offsets.abs().amax(dim=(1, 2)) < stages.corners.max() / 4
    losses = {
        "similarity": similarity_loss(log_assignment, search_from_template, heatmaps.stride, displacement),
        "position": position_loss(heatmaps, truth, alpha),
        "offset": OFFSET_WEIGHT * offset_loss(heatmaps, truth, (columns, rows)),
    }
    if stages.steps:
        losses["refiner"] = refiner_loss([step.offsets[near] for step in stages.steps], true_offsets[near])
    flows = [
        flow_loss(
            field,
            true_positions(before.inverse() @ warped_from_template, field.points, displacement)
            - field.points,
        )
        for _, before, field in stages.steps
        if field is not None
    ]
    if flows:
        # The dense term teaches much faster than eight numbers a pair, so it is made to lead.
        losses["flow"] = 150 * torch.stack(flows).sum()
    return losses
