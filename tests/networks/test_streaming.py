import pytest
import torch
from helpers import make_panning_frames

from vs_svsr.engine.models import resolve_model_path
from vs_svsr.networks import checkpoint


@pytest.mark.parametrize("present_indices", [range(5), range(1, 4), range(2, 5), range(3)], ids=str)
@torch.no_grad()
def test_composed_flows_match_a_known_pan(present_indices):
    network = checkpoint.load_checkpoint(resolve_model_path("fast", "TransSVSR"))
    frames = [network.extract_frame_features(rgb) for rgb in torch.tensor(make_panning_frames(step=(5, -3))) / 255]
    views = network.estimate_views([frames[index if index in present_indices else 2] for index in range(5)])
    for index, view in zip((0, 1, 3, 4), views[:4], strict=True):
        assert (view is not None) == (index in present_indices)
        if view is not None:
            assert view.frame is frames[index]
            median_flow = view.flow.movedim(1, 0).flatten(1).median(1).values
            assert median_flow == pytest.approx([10 - 5 * index, 3 * index - 6], abs=0.1)
