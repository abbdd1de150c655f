"""`svsr eval` with a bundled model."""

import json
from statistics import fmean

import pytest
from helpers import load_photo, make_panning_frames
from PIL import Image

IMAGE_METRICS = [
    f"{metric}_{color}_{eyes}" for metric in ("psnr", "ssim") for color in ("rgb", "y") for eyes in ("both", "left")
]


def write_frame_directories(directory, frames):
    for eye, eye_name in enumerate(["left", "right"]):
        (directory / eye_name).mkdir(parents=True)
        for index, pair in enumerate(frames):
            Image.fromarray(pair[eye].transpose(1, 2, 0)).save(directory / eye_name / f"{index}.png")


@pytest.fixture
def dataset_directory(tmp_path):
    directory = tmp_path / "dataset"
    write_frame_directories(directory / "astronaut", make_panning_frames(length=6, size=(128, 64)))
    return directory


@pytest.fixture
def run_eval(svsr, dataset_directory, tmp_path):
    """A function that evaluates `fast`, checks the table against `--json`, and returns the rows of `--json`."""

    def run_command(*options):
        json_path = tmp_path / "metrics.json"
        table = svsr("eval", dataset_directory, "--model", "fast", "--json", json_path, *options)
        rows = json.loads(json_path.read_text())
        heading, *lines, _ = table.splitlines()
        assert "PSNR RGB" in heading
        for line, row in zip(lines, rows, strict=True):
            assert line.split()[:4] == ["dataset", row["shrink"], row["model"], f"{row['psnr_rgb_both']:.2f}"]
        return {(row["shrink"], row["model"]): row for row in rows}

    return run_command


def test_model_outperforms_bicubic_with_each_degradation(run_eval):
    rows = run_eval("--shrink", "bicubic", "x264", "aliased")
    assert len(rows) == 6
    for degradation in "bicubic", "x264", "aliased":
        model_row = rows[degradation, "fast"]
        bicubic_row = rows[degradation, "bicubic"]
        assert all(model_row[name] > bicubic_row[name] for name in IMAGE_METRICS)
        assert model_row["psnr_rgb_both"] > bicubic_row["psnr_rgb_both"] + 1
        assert model_row["flicker"] < 0.9 * bicubic_row["flicker"]
        assert 0 < model_row["epe"] < 0.9 * bicubic_row["epe"]


def test_restore_raises_psnr_on_soft_video(run_eval):
    unrestored_psnr = run_eval("--shrink", "soft")["soft", "fast"]["psnr_rgb_both"]
    assert run_eval("--shrink", "soft", "--restore", 1)["soft", "fast"]["psnr_rgb_both"] > unrestored_psnr + 0.2


def test_json_has_public_keys_and_means_over_clips(run_eval, dataset_directory):
    write_frame_directories(dataset_directory / "coffee", make_panning_frames("coffee", length=6, size=(128, 64)))
    row = run_eval()["bicubic", "fast"]
    metric_names = {*IMAGE_METRICS, "flicker", "epe"}
    assert row.keys() == {"set", "shrink", "model", "scale", "clips", *metric_names}
    assert (row["set"], row["scale"], len(row["clips"])) == (str(dataset_directory), 4, 2)
    for name in metric_names:
        assert row[name] == pytest.approx(fmean(values[name] for values in row["clips"].values()))


def test_withholding_views_lowers_psnr(run_eval):
    def measure_psnr(*options):
        return run_eval(*options)["bicubic", "fast"]["psnr_rgb_both"]

    full_psnr = measure_psnr()
    psnr_without_neighbors = measure_psnr("--withhold", "neighbors")
    assert psnr_without_neighbors < full_psnr - 0.3
    assert measure_psnr("--withhold", "neighbours") == psnr_without_neighbors
    assert measure_psnr("--withhold", "eye") < full_psnr


def test_dataset_without_stereo_pairs_is_rejected(svsr, tmp_path):
    load_photo().save(tmp_path / "photo.png")
    svsr("eval", tmp_path / "photo.png", expected_error="contains no stereo pairs")
