"""Directories of inputs."""

import os
from pathlib import Path

import pytest
from helpers import make_stereo_frames, write_video
from hypothesis import given
from hypothesis import strategies as st
from job_helpers import SBS_FRAMES
from PIL import Image

from vs_svsr.cli.main import main
from vs_svsr.jobs.batch import plan_batch
from vs_svsr.media.input.discovery import sort_naturally


def plan_names(directory, *names):
    """Create empty files. Return each output with its inputs, and each skipped file with whether that is an error."""
    for name in names:
        (directory / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "in" / name).touch()
    outputs, skipped = plan_batch(directory / "in", directory / "out")

    def shorten(path):
        return str(path.relative_to(directory / "in"))

    inputs = {output.name: [shorten(path) for path in files.left + files.right] for files, output in outputs.items()}
    return inputs, {shorten(entry.path): entry.is_error for entry in skipped}


def test_files_are_paired_by_their_eye_marks(tmp_path):
    names = "a_L.png", "a_r.PNG", "left.mp4", "right.mp4", "ball.jpg", "balr.jpg", "._a_L.png", "b/hr0.png", "b/hr1.png"
    assert plan_names(tmp_path, *names)[0] == {
        "a.png": ["a_L.png", "a_r.PNG"],
        "stereo.mp4": ["left.mp4", "right.mp4"],
        "stereo.png": ["b/hr0.png", "b/hr1.png"],
        "ball.jpg": ["ball.jpg"],
        "balr.jpg": ["balr.jpg"],
    }


def test_eye_directories_are_paired_by_name_and_the_rest_is_reported(tmp_path):
    inputs, skipped = plan_names(tmp_path, "left/a.mp4", "left/b.mp4", "right/B.mp4", "right/c.mp4", "x.txt", "v.VOB")
    assert inputs == {"b.mp4": ["left/b.mp4", "right/B.mp4"], "v.mkv": ["v.VOB"]}
    assert skipped == {"left/a.mp4": True, "right/c.mp4": True, "x.txt": False}


@pytest.mark.parametrize(
    ("names", "output_count"),
    [(["beach.png", "dog.png"], 2), (["IMG_0001.JPG", "IMG_0002.JPG"], 2), (["f9.png", "f10.png"], 1)],
)
def test_only_numbered_images_in_eye_directories_are_a_video(tmp_path, names, output_count):
    inputs, _ = plan_names(tmp_path, *(f"clip/{eye}/{name}" for eye in ("left", "right") for name in names))
    assert len(inputs) == output_count


def test_an_unreadable_directory_or_a_link_to_a_parent_stops_nothing(tmp_path, monkeypatch):
    iterdir = Path.iterdir

    def iterdir_unless_private(path):  # the tests may run as root, for whom permissions do not apply
        if path.name == "private":
            raise PermissionError(13, os.strerror(13), str(path))
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", iterdir_unless_private)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert plan_names(tmp_path, "private/a.mkv", "z/b.mkv") == ({"b.mkv": ["z/b.mkv"]}, {"private": True})


@given(st.sets(st.integers(0, 10**5), min_size=1))
def test_frames_are_sorted_by_their_numbers(numbers):
    assert sort_naturally(Path(f"f{n}.png") for n in numbers) == [Path(f"f{n}.png") for n in sorted(numbers)]


def test_one_bad_file_does_not_stop_a_batch(tmp_path, capsys):
    (directory := tmp_path / "in" / "deeper").mkdir(parents=True)
    (directory.parent / "bad.mkv").write_text("not video")
    (directory.parent / "notes.txt").write_text("not video")
    for name in "film_sbs.avi", "film_sbs.mkv", "a_L.mp4", "a_R.mp4":
        write_video(directory / name, SBS_FRAMES[:2], codec="mpeg4")
    Image.fromarray(make_stereo_frames()[0, 0]).save(directory / "photo_sbs.png")
    assert main(["upscale", str(directory.parent), str(tmp_path / "out"), "--model", "fast"]) == 1
    outputs = sorted(path.name for path in (tmp_path / "out/deeper").iterdir())
    assert outputs == ["a.mp4", "film_sbs.avi.mkv", "film_sbs.mkv.mkv", "photo_sbs.png"]
    messages = capsys.readouterr().err
    assert "notes.txt is not a video or image file; skipped" in messages
    assert "1 of 5 failed" in messages
