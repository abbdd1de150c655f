"""svsr compare, and its page in a real browser."""

import base64
import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import make_stereo_frames, pack_side_by_side, write_video
from PIL import Image
from playwright.sync_api import sync_playwright

from vs_svsr.jobs import sampling

HOSTILE_NAME = "<img src=x onerror=document.title=1> {{ 6 * 7 }} & 'é'.mkv"


@pytest.fixture
def open_page():
    """Open a file in Chromium. At the end, check that it raised no error and fetched nothing."""
    errors, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield lambda path: (page.goto(path.as_uri()), page)[1]
        assert (errors, [url for url in requests if not url.startswith("data:")]) == ([], [page.url])


def decode_png(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")).astype(int)


def capture_stage(page):
    page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
    return page.locator("#stage").screenshot()


def read_image(page, selector):
    return decode_png(base64.b64decode(page.get_attribute(selector, "src").partition(",")[2]))


@pytest.mark.needs("chromium")
def test_page_controls(svsr, tmp_path, open_page):
    video = write_video(tmp_path / HOSTILE_NAME, pack_side_by_side(make_stereo_frames(length=24)), mode="left_right")
    report = svsr("compare", video, "-o", tmp_path / "page.html", "--model", "fast", "--model", "default")
    assert re.findall(r"^(\w+): About .* for 24 pairs .* kB of video", report, re.MULTILINE) == ["fast", "default"]
    page = open_page(tmp_path / "page.html")
    stage, screenshots = page.locator("#stage"), set()
    assert page.inner_text("h1") == HOSTILE_NAME
    assert "sbs (by its tag and shape)" in page.inner_text("#plan")
    assert stage.bounding_box()["width"] == 96

    for position, variant in ("100", "fast"), ("0", "Bicubic"):  # each end of the slider shows what its label names
        page.fill("[name=split]", position)
        shown = decode_png(capture_stage(page))[1:-1, 1:-1]  # without the divider
        for control in "baseline", "result":
            page.select_option(f"[name={control}]", variant)
        assert np.array_equal(decode_png(capture_stage(page))[1:-1, 1:-1], shown)
        page.select_option("[name=baseline]", "Bicubic")
        page.select_option("[name=result]", "fast")
    page.fill("[name=split]", "50")

    page.select_option("[name=zoom]", "4")
    assert stage.bounding_box()["width"] == 384
    choices = ("view", "Left"), ("view", "Right"), ("view", "Anaglyph"), ("sample", "2"), ("result", "default")
    for control, value in (*choices, ("baseline", "fast")):
        page.select_option(f"[name={control}]", value)
        screenshots.add(capture_stage(page))
    stage.click(position={"x": 96, "y": 9})
    assert float(page.input_value("[name=split]")) == pytest.approx(25, abs=1)
    assert len(screenshots | {capture_stage(page)}) == 7
    svsr("compare", video, "-o", tmp_path / "page.html", expected_error="--overwrite")


@pytest.mark.needs("chromium")
def test_squeezed_eyes_are_stretched_by_interpolation(svsr, tmp_path, open_page):
    video = write_video(tmp_path / "film_HSBS.mkv", pack_side_by_side(make_stereo_frames()))
    svsr("compare", video, "-o", tmp_path / "page.html", "--model", "fast")
    page = open_page(tmp_path / "page.html")
    image = read_image(page, "#after")
    assert image.shape[1] == page.locator("#stage").bounding_box()["width"] == 192
    assert (image[:, 0::2] != image[:, 1::2]).mean() > 0.1  # nearest neighbor gives 0


@pytest.mark.needs("ffmpeg")
def test_pairs_are_counted_from_the_video_and_not_from_longer_audio(svsr, tmp_path):
    write_video(tmp_path / "silent.mkv", pack_side_by_side(make_stereo_frames(length=7)))
    command = "ffmpeg -v error -i silent.mkv -f lavfi -i sine=d=0.33 -c:v copy a_sbs.mkv"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert "for 7 pairs" in svsr("compare", tmp_path / "a_sbs.mkv", "-o", tmp_path / "page.html", "--model", "fast")


def test_size_estimate_is_near_the_real_size(svsr, input_video, tmp_path):
    report = svsr("compare", input_video, "-o", tmp_path / "page.html", "--model", "fast")
    svsr("upscale", input_video, tmp_path / "out.mkv", "--model", "fast")
    assert 0.5 < 1000 * float(re.search(r"([\d.]+) kB", report)[1]) / (tmp_path / "out.mkv").stat().st_size < 2


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts"])
def test_a_long_file_is_sampled_without_indexing_it(svsr, tmp_path, monkeypatch, suffix):
    lengths, open_source = [], sampling.open_source

    def open_and_record(*arguments):
        source = open_source(*arguments)
        lengths.append(len(source.pairs))
        return source

    monkeypatch.setattr(sampling, "MAX_INDEXED_PIXELS", 0)
    monkeypatch.setattr(sampling, "open_source", open_and_record)
    frames = pack_side_by_side(make_stereo_frames(length=90))
    video = write_video(tmp_path / f"film_fsbs{suffix}", frames, options={"g": "10"})
    assert "for 90 pairs" in svsr("compare", video, "-o", tmp_path / "page.html", "--model", "fast")
    assert len(lengths) == 3
    assert max(lengths) < 30


@pytest.mark.needs("chromium")
def test_restoration_strengths_are_shown_side_by_side(svsr, input_video, tmp_path, open_page):
    svsr("compare", input_video, "-o", tmp_path / "page.html", "--model", "fast", "--samples", "1")
    page = open_page(tmp_path / "page.html")
    page.check("[name=tiled]")
    assert page.locator("figcaption").all_inner_texts() == ["fast", "fast, restore 0.5", "fast, restore 1"]
    boxes = [tile.bounding_box() for tile in page.locator("figure img").all()]
    assert boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]
    assert len({box["y"] for box in boxes}) == 1
    plain, half, full = (read_image(page, f"figure:nth-child({index}) img") for index in (1, 2, 3))
    assert 0 < abs(half - plain).mean() < abs(full - plain).mean()

    page.set_viewport_size({"width": 600, "height": 900})
    page.select_option("[name=zoom]", "8")
    page.locator("figure div").first.evaluate("pane => pane.scrollTo(37, 0)")
    page.wait_for_function("[...document.querySelectorAll('figure div')].every(pane => pane.scrollLeft == 37)")


def test_a_model_without_restoration_weights_has_one_variant(svsr, input_video, tmp_path):
    arguments = "compare", input_video, "-o", tmp_path / "page.html", "--filter", "SwiniPASSR", "--samples", "1"
    svsr(*arguments, "--restore", "1", expected_error="restore=0")
    svsr(*arguments)
    assert re.findall(r"<figcaption>(.*?)<", (tmp_path / "page.html").read_text("utf-8")) == ["default"]
