"""Batch transforms keep the frames, the target and the flow consistent."""

import pytest
import torch
from helpers import make_panning_frames

from vs_svsr.networks.flow import warp
from vs_svsr.networks.layers import swap_eyes
from vs_svsr.training.data.batch import Batch

MARGIN = 12  # more than the largest flow, so that cropping it removes all warped borders


@pytest.fixture
def batch():
    """A pan at scale 1, with its exact flow."""
    frames = torch.tensor(make_panning_frames(size=(48, 40), step=(2, 1), parallax=(3, 1))) / 255
    flow = torch.empty(5, 2, 2, 40, 48)
    for view_index, frame_offset in enumerate([-2, -1, 1, 2]):
        flow[view_index] = -frame_offset * torch.tensor([2.0, 1.0]).view(2, 1, 1)
    flow[-1] = torch.tensor([[-3.0, -1.0], [3.0, 1.0]]).view(2, 2, 1, 1)
    return Batch(frames, frames[2], flow)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(Batch.flip_horizontally, id="horizontal"),
        pytest.param(Batch.flip_vertically, id="vertical"),
        pytest.param(lambda batch: batch.reorder_frames([4, 3, 2, 1, 0]), id="reversed"),
        pytest.param(lambda batch: batch.reorder_frames([2, 1, 2, 3, 2]), id="shot-boundary"),
    ],
)
def test_flow_aligns_every_view_after_transform(batch, transform):
    result = transform(batch)
    assert not torch.equal(result.lr_frames, batch.lr_frames)
    assert torch.equal(result.target, result.center_frame)
    views = [*result.lr_frames[[0, 1, 3, 4]], swap_eyes(result.center_frame)]
    for view, flow in zip(views, result.flow, strict=True):
        error = warp(view, flow) - result.center_frame
        assert error[..., MARGIN:-MARGIN, MARGIN:-MARGIN].abs().max() < 1e-4


def test_horizontal_flip_preserves_disparity_sign(batch):
    assert torch.equal(batch.flip_horizontally().flow[-1, :, 0], batch.flow[-1, :, 0])
