"""Small datasets, and a small configuration of `svsr train`."""

import pytest
from helpers import load_photo, make_panning_frames, pack_side_by_side, write_video
from PIL import Image

from vs_svsr.engine.models import resolve_model_path
from vs_svsr.networks import checkpoint


@pytest.fixture
def photo_directory(tmp_path):
    """Two photos in different formats, and a file that is not an image."""
    directory = tmp_path / "photos"
    directory.mkdir()
    load_photo().save(directory / "A.JPG")
    load_photo("coffee").resize((90, 60)).convert("P").save(directory / "small é.png")
    (directory / "Thumbs.db").write_text("not an image")
    return directory


@pytest.fixture
def photo_path(photo_directory):
    return photo_directory / "A.JPG"


@pytest.fixture
def footage_directory(tmp_path):
    """A stereo still, a pair of frame directories and an untagged side-by-side video, each 128×64 per eye."""
    directory = tmp_path / "footage"
    frames = make_panning_frames(length=6, size=(128, 64)).transpose(0, 1, 3, 4, 2)
    (directory / "stills").mkdir(parents=True)
    for eye, eye_name in enumerate(["Left", "Right"]):
        Image.fromarray(frames[0, eye]).save(directory / "stills" / f"001_{eye_name[0]}.png")
        (directory / "frames" / eye_name).mkdir(parents=True)
        for index, pair in enumerate(frames):
            Image.fromarray(pair[eye]).save(directory / "frames" / eye_name / f"{index + 8}.png")
    write_video(directory / "zed.avi", pack_side_by_side(frames), codec="mpeg4")
    return directory


@pytest.fixture
def load_fast_model():
    """A function that returns a new copy of the bundled `fast` network."""
    return lambda: checkpoint.load_checkpoint(resolve_model_path("fast", "TransSVSR"))
