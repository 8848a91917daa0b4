import torch

from kornia_sahomo import SAHomo
from kornia_sahomo.models.descriptor import PATCH, STRIDE
from tests.sahomo.scenes import as_batch, photo


@torch.no_grad()
def test_a_patch_is_described_alike_alone_in_a_window_and_inverted():
    describe, grey = SAHomo().descriptor, as_batch(photo("astronaut")[:120, 200:300])[:, 1:2]
    patch, among = grey[..., 2 * STRIDE :, 4 * STRIDE :][..., :PATCH, :PATCH], describe(grey)
    for described in (
        describe(patch)[0, 0, 0],
        describe(1 - patch)[0, 0, 0],
        describe(grey, 2 * STRIDE)[0, 1, 2],
    ):
        torch.testing.assert_close(described, among[0, 2, 4], atol=1e-4, rtol=0)
    assert among[0, 2, 4] @ among[0, 8, 0] < 0.5
