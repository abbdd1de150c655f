import torch

from vs_svsr.networks.base import AuxiliaryOutputs
from vs_svsr.networks.parallax import compute_valid_masks, warp_by_attention
from vs_svsr.networks.swinipassr import BiPAM


def test_bipam_fills_occlusions_with_the_eyes_own_features():
    features = torch.randn(2, 4, 3, 40)
    aux_outputs = AuxiliaryOutputs()
    actual = BiPAM(4).eval()(features, aux_outputs)
    valid_masks = compute_valid_masks(aux_outputs.attention)
    expected = valid_masks * warp_by_attention(aux_outputs.attention, features) + (1 - valid_masks) * features
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def test_blockwise_bipam_equals_full_row_bipam_within_the_search_radius():
    bipam = BiPAM(32, search_radius=4).eval()
    bipam.key = bipam.query
    scene = 4 * torch.randn(32, 2, 53)
    features = torch.stack([scene[..., :50], scene[..., 3:]])
    actual = bipam(features)
    bipam.search_radius = 0
    # In full rows, distant pixels have small nonzero weights.
    torch.testing.assert_close(actual[..., 3:-3], bipam(features)[..., 3:-3], atol=2e-3, rtol=0)
