"""TransSVSR and SwiniPASSR, called as a script calls them."""

import re

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import (
    compute_psnr,
    core,
    frames_to_clips,
    get_planes,
    get_samples,
    make_lr_clips,
    make_panning_frames,
    resize_frames,
    upscale_frames,
)
from hypothesis import given
from hypothesis import strategies as st

import vs_svsr
from vs_svsr.engine.models import resolve_model_path

MODELS = [("TransSVSR", "default"), ("TransSVSR", "fast"), ("SwiniPASSR", "default")]
for_each_model = pytest.mark.parametrize(("function", "model"), MODELS)


@for_each_model
@pytest.mark.parametrize("scale", [2, 3, 4, 6])
def test_psnr_exceeds_bicubic(function, model, scale):
    hr_frames = make_panning_frames(size=(192, 120))
    lr_frames = resize_frames(hr_frames, 1 / scale)
    psnr = compute_psnr(upscale_frames(lr_frames, function=function, model=model, scale=scale), hr_frames[2])
    assert psnr > compute_psnr(resize_frames(lr_frames[2], scale), hr_frames[2]) + 1


@pytest.mark.parametrize("function", ["TransSVSR", "SwiniPASSR"])
@given(width=st.integers(1, 20), height=st.integers(1, 20), length=st.integers(1, 4), tile=st.integers(1, 24))
def test_any_size_and_length_is_upscaled(function, width, height, length, tile):
    frames = make_panning_frames(length=length, size=(width, height), step=(1, 0), parallax=(1, 0))
    model = "fast" if function == "TransSVSR" else "default"
    result = upscale_frames(frames, length - 1, function, model=model, scale=3, tile=tile)
    assert result.shape == (2, 3, 3 * height, 3 * width)
    assert abs(result.mean() - frames[-1].mean()) < 4


@for_each_model
@pytest.mark.parametrize(("scale", "tile", "format"), [(2, 16, vs.YUV420P16), (3, 7, vs.YUV420P16), (4, 33, vs.RGB48)])
def test_strips_match_the_untiled_frame(function, model, scale, tile, format):
    eyes = frames_to_clips(make_panning_frames(size=(32, 90), step=(2, 9)), format)
    untiled = getattr(core.svsr, function)(*eyes, scale, model, precision="fp32", tile=90)[1]
    tiled = getattr(core.svsr, function)(*eyes, scale, model, precision="fp32", tile=tile)[1]
    assert np.abs(get_samples(untiled, 2) - get_samples(tiled, 2)).max() <= 2


def test_props_are_propagated_from_each_eye():
    left, right = (
        eye.std.SetFrameProps(Eye=name, _Transfer=16, _Primaries=9, _Matrix=9, _SARNum=4, _SARDen=3)
        for eye, name in zip(make_lr_clips(vs.YUV420P10), "LR", strict=True)
    )
    for source, result in zip((left, right), core.svsr.TransSVSR(left, right, 2, "fast"), strict=True):
        assert dict(result.get_frame(1).props) == dict(source.get_frame(1).props)
        assert result.fps == source.fps


@pytest.mark.parametrize("invalid_sample", [np.nan, np.inf, -np.inf, 1e30, 500.0])
@pytest.mark.parametrize("function", ["TransSVSR", "SwiniPASSR"])
def test_nan_or_out_of_range_sample_affects_only_nearby_pixels(function, invalid_sample):
    left, right = frames_to_clips(make_panning_frames(size=(96, 48), step=(1, 0)), vs.RGBS)

    def corrupt_frame(n, f):
        f = f.copy()
        if n == 2:
            np.asarray(f[0])[6, 6] = invalid_sample
        return f

    clean, corrupted = (
        getattr(core.svsr, function)(eye, right, 2)[0] for eye in (left, left.std.ModifyFrame(left, corrupt_frame))
    )
    for n in 2, 3:
        error = np.abs(np.array(get_planes(corrupted, n)) - get_planes(clean, n))
        assert np.isfinite(error).all()
        assert error[..., 48:].max() < 0.03
    assert error.max() < 0.1


def test_ensemble_raises_psnr():
    hr_frames = make_panning_frames()
    lr_frames = resize_frames(hr_frames, 1 / 4)
    for function, model in ("SwiniPASSR", "default"), ("TransSVSR", "fast"):
        single = upscale_frames(lr_frames, 2, function, model=model, tile=16)
        ensemble = upscale_frames(lr_frames, 2, function, model=model, tile=16, ensemble=True)
        assert compute_psnr(ensemble, hr_frames[2]) > compute_psnr(single, hr_frames[2])


def test_list_of_models_is_averaged():
    lr_frames = resize_frames(make_panning_frames(), 1 / 4)
    fast, default, both = (upscale_frames(lr_frames, model=model) for model in ("fast", "default", ["fast", "default"]))
    assert np.quantile(np.abs(both - (fast / 2 + default / 2)), 0.99) <= 1


BLANK = core.std.BlankClip(width=32, height=16, format=vs.YUV420P8, length=3)
VARIABLE = core.std.Splice([BLANK, BLANK.resize.Point(format=vs.GRAY8)], mismatch=True)
TOO_WIDE = BLANK.std.BlankClip(width=8194)
ODD_WIDTH = BLANK.std.BlankClip(width=5, format=vs.RGB24)
ICTCP = BLANK.std.SetFrameProps(_Matrix=14)


@pytest.mark.parametrize("function", ["TransSVSR", "SwiniPASSR"])
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"right": BLANK.std.Crop(2)}, "differ in size"),
        ({"right": BLANK.resize.Point(format=vs.YUV420P10)}, "differ in format"),
        ({"right": BLANK[1:]}, "differ in length"),
        ({"left": VARIABLE, "right": VARIABLE}, "varies"),
        ({"right": BLANK.std.SetFieldBased(2)}, "interlaced"),
        ({"left": TOO_WIDE, "right": TOO_WIDE}, "over 8192"),
        ({"left": ODD_WIDTH, "right": ODD_WIDTH, "scale": 3, "format": vs.YUV420P8}, "15×48 is not a multiple of 2×2"),
        ({"left": ICTCP, "right": ICTCP, "format": vs.RGBS}, "needs a linear matrix"),
        ({"scale": 5}, "scale=5"),
        ({"model": "best"}, "'best'"),
        ({"model": __file__}, "is not a vs-svsr checkpoint"),
        ({"device": "tpu"}, "'tpu'"),
        ({"device": "cuda:99"}, "'cuda:99'"),
        ({"precision": "int8"}, "'int8'"),
        ({"format": 12345}, "not a video format"),
        ({"format": vs.GRAY32}, "16 bits"),
        ({"tile": 0}, "tile=0"),
        ({"sc_threshold": 2}, "sc_threshold=2"),
    ],
)
def test_invalid_input_is_rejected_in_one_sentence(function, arguments, expected_message):
    with pytest.raises(vs.Error) as error:
        getattr(core.svsr, function)(**{"left": BLANK, "right": BLANK} | arguments)
    assert re.fullmatch(rf"{function}: [^\n]+; [^\n]+\.", str(error.value))
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        ("TransSVSR", "device", 0),
        ("TransSVSR", "device", b"cpu"),
        ("TransSVSR", "precision", 16),
        ("TransSVSR", "model", 3),
        ("TransSVSR", "model", []),
        ("TransSVSR", "model", ["fast", 3]),
        ("TransSVSR", "left", "left.mkv"),
        ("SwiniPASSR", "right", None),
        ("SwiniPASSR", "scale", [2, 4]),
        ("Join", "layout", 1),
        ("Split", "clip", [BLANK, BLANK]),
    ],
)
@pytest.mark.parametrize("namespace", [vs_svsr, core.svsr], ids=["vs_svsr", "core.svsr"])
def test_wrong_argument_type_names_the_parameter(namespace, function, name, value):
    clips = {"clip": BLANK} if function == "Split" else {"left": BLANK, "right": BLANK}
    with pytest.raises(vs.Error, match=rf"^{function}: (argument )?{name}\b[^\n]+$"):
        getattr(namespace, function)(**clips | {name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("scale", "4"), ("tile", 8.5), ("format", "RGBS"), ("sc_threshold", "low"), ("ensemble", "no")]
)
def test_typed_functions_do_not_coerce_numbers(name, value):
    with pytest.raises(vs.Error, match=f"^TransSVSR: {name}={value!r} has type"):
        vs_svsr.TransSVSR(BLANK, BLANK, **{name: value})


def test_checkpoint_of_the_other_filter_is_rejected():
    with pytest.raises(vs.Error, match="give it to TransSVSR"):
        core.svsr.SwiniPASSR(BLANK, BLANK, model=str(resolve_model_path("fast", "TransSVSR")))


def test_no_global_torch_state_changes():
    def get_torch_state():
        flags = torch.backends.cudnn.benchmark, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return *flags, torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.get_rng_state().tolist()

    before = get_torch_state()
    core.svsr.SwiniPASSR(BLANK, BLANK, precision="fp32")[0].get_frame(0)
    assert get_torch_state() == before
