"""The manual's snippets, run on small files that have the names which they use, and its links."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import vapoursynth as vs
from helpers import ROOT, identify_eye, load_photo, make_stereo_frames, pack_side_by_side, write_video
from PIL import Image

import vs_svsr
from vs_svsr.media.arrays import clips_to_array, convert_to_rgb
from vs_svsr.media.output.mv_hevc import find_x265_problem
from vs_svsr.networks.checkpoint import load_checkpoint

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "weights/README.md", *sorted(ROOT.glob("docs/*.md"))]
EYE_WIDTH, EYE_HEIGHT = 64, 48
# These keep each command small. A later option overrides an earlier one.
SMALL_VALUES = {"8192x4096": "256x128", "3840x2160": "256x144", "0:10": "0.04", "0:40": "0.12"}
SMALL_OPTIONS = {"train": ["--steps", "1", "--pairs", "1", "--patch", "8x8"], "compare": ["--samples", "1"]}
SCRIPT = """
import vs_svsr
for index, eye in enumerate(vs_svsr.read_stereo("film.mkv")):
    eye.set_output(index)
"""
FFMPEG_COMMANDS = [
    "-i silent.mkv -f lavfi -i sine=d=0.12 -c:v copy -c:a ac3 -metadata:s:a language=eng film.mkv",
    "-i rows.mkv -vf setfield=tff,scale=interl=1 -c:v mpeg2video -q:v 1 -flags +ilme+ildct VTS_01_1.VOB",
    "-i IMG_0001.MOV -map 0 -c:v mjpeg -q:v 1 HNI_0002.AVI",
]

pytestmark = pytest.mark.needs("ffmpeg")


def get_page_id(page):
    return f"{page.parent.name}/{page.stem}"


def list_snippets(language, prefix=""):
    return [
        pytest.param(code, id=f"{get_page_id(page)}-{index}")
        for page in PAGES
        for index, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
        if code.startswith(prefix)
    ]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    frames = make_stereo_frames(length=3, size=(EYE_WIDTH, EYE_HEIGHT))
    packed = pack_side_by_side(frames)
    rows = frames.transpose(0, 2, 1, 3, 4).reshape(len(frames), 2 * EYE_HEIGHT, EYE_WIDTH, 3)
    write_video(directory / "silent.mkv", packed, mode="left_right")
    write_video(directory / "rows.mkv", rows, codec="ffv1", pix_fmt="yuv444p")
    write_video(directory / "vr180.mp4", packed, options={"x264-params": "frame-packing=3"})
    write_video(directory / "IMG_0001.MOV", frames[:, 0], frames[:, 1])  # two streams stand in for MV-HEVC
    write_video(directory / "left.mp4", frames[:, 0])
    write_video(directory / "right.mp4", frames[:, 1])
    for command in FFMPEG_COMMANDS:
        subprocess.run(["ffmpeg", "-v", "error", *command.split()], cwd=directory, check=True)
    (directory / "prepare.vpy").write_text(SCRIPT)
    left, right = map(Image.fromarray, make_stereo_frames(length=1, size=(96, EYE_HEIGHT))[0])
    left.save(directory / "HNI_0001.MPO", save_all=True, append_images=[right])
    for name in "photos", "footage", "unseen":
        (directory / name).mkdir()
        left.save(directory / name / "a_L.png")
        right.save(directory / name / "a_R.png")
    load_photo().save(directory / "footage/photo.jpg")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def check_upscaled_eyes(left, right):
    """Check that the eyes are in order, and have at least 1.5 times the input's rows."""
    pictures = clips_to_array(convert_to_rgb(left[0]), convert_to_rgb(right[0]))[0].transpose(0, 2, 3, 1)
    assert list(map(identify_eye, pictures)) == ["left", "right"]
    assert left.height >= 1.5 * EYE_HEIGHT


def check_upscale_outputs(paths, arguments):
    if "anaglyph" in arguments:
        red, green, blue = np.array(Image.open(*paths)).mean((0, 1))
        assert min(red, blue) > green  # the left eye's red tint, and the right eye's blue one
    else:
        check_upscaled_eyes(*vs_svsr.read_stereo(*paths, layout="sbs" if paths[0].suffix == ".png" else None))


@pytest.mark.parametrize("code", list_snippets("python"))
def test_script(code, working_directory):
    vs.clear_outputs()
    exec(code, {})
    clip = vs.get_output().clip
    vs.clear_outputs()
    check_upscaled_eyes(*vs_svsr.Split(clip, "tb" if 'layout="tb"' in code else "sbs"))


@pytest.mark.parametrize("code", list_snippets("sh", "svsr "))
def test_commands(code, working_directory, svsr):
    if "--layout mv-hevc" in code and (problem := find_x265_problem()):
        pytest.skip(problem)
    for line in code.splitlines():
        _, subcommand, *arguments = (SMALL_VALUES.get(word, word) for word in shlex.split(line))
        existing_paths = set(Path().rglob("*.*"))
        report = svsr(subcommand, *arguments, *SMALL_OPTIONS.get(subcommand, []))
        new_paths = sorted(set(Path().rglob("*.*")) - existing_paths)
        match subcommand:
            case "upscale":
                check_upscale_outputs(new_paths, arguments)
            case "compare":
                assert "data:image/png" in Path(*new_paths).read_text("utf-8")
            case "train":
                assert load_checkpoint(next(path for path in new_paths if path.name == "model.safetensors")).config
            case "eval":
                assert min(map(float, re.findall(r"\b\d\d\.\d\d\b", report))) > 25
            case _:
                pytest.fail(f"no check for `svsr {subcommand}`")


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for name, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)
