"""Complete networks: their size, whether they train, and whether their checkpoints run in the filters."""

from dataclasses import replace

import pytest
import torch
import vapoursynth as vs
from helpers import compute_psnr, core, frames_to_clips, get_samples, make_panning_frames, resize_frames

from vs_svsr.networks import checkpoint
from vs_svsr.networks.checkpoint import PRESETS
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.recipes import RECIPES
from vs_svsr.training.step import TrainStep

CPU = torch.device("cpu")
SMALL_PAPER_CONFIG = replace(PRESETS["paper"], width=8, layers=1, decoder=(16, 8))
SMALL_SWIN_CONFIG = replace(PRESETS["S"], width=12, groups=2, layers=3, upsampler_width=8)


def count_parameters(config):
    with torch.device("meta"):
        return sum(weight.numel() for weight in checkpoint.build_network(config).parameters())


@pytest.fixture
def batch():
    hr_frames = make_panning_frames(size=(32, 32), at=(180, 80), parallax=(6, 0))
    lr_frames = torch.tensor(resize_frames(hr_frames, 1 / 4)) / 255
    return Batch(lr_frames, torch.tensor(hr_frames[2]) / 255, torch.full((5, 2, 2, 8, 8), torch.nan))


@pytest.mark.parametrize(
    ("preset", "published_count", "tolerance"), [("S", 16.55e6, 0.01), ("M", 22.81e6, 0.01), ("paper", 27.29e6, 0.05)]
)
def test_parameter_count_matches_the_paper(preset, published_count, tolerance):
    assert count_parameters(PRESETS[preset]) == pytest.approx(published_count, rel=tolerance)


@pytest.mark.parametrize("field", ["neighbours", "transformer", "pam", "reconstruction", "flow_feed_forward"])
def test_each_ablation_trains_with_the_papers_recipe(field, batch):
    network = checkpoint.build_network(replace(SMALL_PAPER_CONFIG, **{field: False}))
    ignores_neighbors = field == "neighbours"
    assert (count_parameters(network.config) == count_parameters(SMALL_PAPER_CONFIG)) == ignores_neighbors
    train_step = TrainStep(network, RECIPES["trans-svsr"][0], CPU)
    mse_values = [train_step([batch], 1e-3) for _ in range(6)]
    assert mse_values[-1] < mse_values[0]
    single_frame_output = network.eval()(batch.lr_frames[2:3].unbind(), 4)
    assert torch.equal(single_frame_output, network(batch.lr_frames.unbind(), 4)) == ignores_neighbors


@pytest.mark.parametrize("config", [SMALL_PAPER_CONFIG, SMALL_SWIN_CONFIG], ids=["paper", "S"])
def test_filter_output_matches_the_untiled_network(config, tmp_path):
    network = checkpoint.build_network(config)
    for weight in network.heads.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    path = tmp_path / "model.safetensors"
    checkpoint.save_checkpoint(network, path)
    frames = make_panning_frames(size=(12, 80), step=(1, 2))
    expected = checkpoint.load_checkpoint(path)((torch.tensor(frames) / 255).unbind(), 4)[1].detach().numpy()
    for precision, tile, min_psnr in ("fp32", 80, 90), ("fp32", 16, 90), ("bf16", 80, 40):
        _, right = getattr(core.svsr, network.filter_name)(
            *frames_to_clips(frames), 4, str(path), format=vs.RGBS, precision=precision, tile=tile, sc_threshold=1
        )
        assert compute_psnr(255 * get_samples(right, 2), 255 * expected.ravel()) > min_psnr
