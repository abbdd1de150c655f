"""The native plugin's signatures, and the arguments that reach Python and the engine through it."""

import inspect
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import vapoursynth as vs
from helpers import core, get_samples, make_lr_clips

import vs_svsr
from vs_svsr.engine.engine import Engine
from vs_svsr.plugin.dispatch import FILTERS
from vs_svsr.plugin.scene_detection import SceneDetector
from vs_svsr.plugin.signatures import SIGNATURES

LEFT = core.std.BlankClip(None, 32, 16, vs.YUV420P8, 3, color=(16, 128, 128))
RIGHT = core.std.BlankClip(None, 32, 16, vs.YUV420P8, 3, color=(200, 128, 128))
UPSCALER_OPTIONS = {
    "scale": 3,
    "model": ["default", "default"],
    "device": "cpu",
    "format": vs.YUV444P10,
    "precision": "fp32",
    "tile": 7,
    "sc_threshold": 0.25,
    "ensemble": True,
    "restore": 0.5,
}
NON_DEFAULT_ARGUMENTS = {
    "TransSVSR": {"left": LEFT, "right": RIGHT, **UPSCALER_OPTIONS},
    "SwiniPASSR": {"left": LEFT, "right": RIGHT, **UPSCALER_OPTIONS},
    "Split": {"clip": RIGHT, "layout": "half-tb", "swap": True},
    "Join": {"left": LEFT, "right": RIGHT, "layout": "half-tb", "swap": True},
}


def to_comparable(value):
    """Replace each clip with its samples, because a clip that crosses the plugin comes back as a new object."""
    if isinstance(value, vs.VideoNode):
        return get_samples(value).tolist()
    if isinstance(value, dict):
        return {key: to_comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_comparable(item) for item in value]
    return value


def test_plugin_registers_the_declared_signatures():
    registered = {function.name: (function.signature, function.return_signature) for function in core.svsr.functions()}
    del registered["Bridge"]
    assert registered == SIGNATURES
    assert {name: getattr(vs_svsr, name) for name in SIGNATURES} == FILTERS


@pytest.mark.parametrize("name", SIGNATURES)
def test_declared_arguments_match_the_python_function(name):
    declarations = [declaration.split(":") for declaration in SIGNATURES[name][0].split(";") if declaration]
    declared = [(argument, "opt" in flags) for argument, _, *flags in declarations]
    parameters = inspect.signature(FILTERS[name]).parameters.values()
    assert declared == [(parameter.name, parameter.default is not parameter.empty) for parameter in parameters]


@pytest.mark.parametrize("is_positional", [False, True])
@pytest.mark.parametrize("name", SIGNATURES)
def test_every_argument_arrives_through_the_plugin(monkeypatch, name, is_positional):
    arguments = NON_DEFAULT_ARGUMENTS[name]
    assert list(arguments) == list(inspect.signature(FILTERS[name]).parameters)
    stub_filter = mock.Mock(return_value=RIGHT if name == "Join" else (RIGHT, LEFT))
    monkeypatch.setitem(FILTERS, name, stub_filter)

    function = getattr(core.svsr, name)
    result = function(*arguments.values()) if is_positional else function(**arguments)

    stub_filter.assert_called_once()
    assert to_comparable(stub_filter.call_args.kwargs) == to_comparable(arguments)
    assert to_comparable(result) == to_comparable(stub_filter.return_value)


@pytest.mark.parametrize("name", ["TransSVSR", "SwiniPASSR"])
def test_every_option_takes_effect(monkeypatch, name):
    engine_spy = mock.Mock(wraps=Engine)
    detector_spy = mock.Mock(wraps=SceneDetector)
    monkeypatch.setattr("vs_svsr.engine.engine.Engine", engine_spy)
    monkeypatch.setattr("vs_svsr.plugin.scene_detection.SceneDetector", detector_spy)
    restore = 0.5 if name == "TransSVSR" else 0  # SwiniPASSR has no restoration weights

    left, right = getattr(core.svsr, name)(LEFT, RIGHT, **UPSCALER_OPTIONS | {"restore": restore})

    engine_spy.assert_called_once_with(
        name,
        (32, 16),
        scale=3,
        model=["default", "default"],
        device="cpu",
        precision="fp32",
        tile=7,
        ensemble=True,
        restore=restore,
    )
    detector_spy.assert_called_once_with(3, 0.25)
    assert (left.width, left.height, left.format.id) == (96, 48, vs.YUV444P10)
    assert [eye.get_frame(0)[0][8, 8] for eye in (left, right)] == [4 * 16, 4 * 200]


def test_model_name_is_case_insensitive():
    eyes = make_lr_clips()
    upper, lower, other = (core.svsr.TransSVSR(*eyes, 2, model)[0] for model in ("FAST", "fast", "default"))
    assert np.array_equal(get_samples(upper, 1), get_samples(lower, 1))
    assert not np.array_equal(get_samples(upper, 1), get_samples(other, 1))


def test_split_does_not_import_torch(tmp_path):
    script = (
        "import sys, vapoursynth as vs; "
        "vs.core.svsr.Split(vs.core.std.BlankClip(format=vs.YUV420P8))[0].get_frame(0); "
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "False"


def test_script_that_shadows_the_package_gets_a_remedy(tmp_path):
    script_path = tmp_path / "vs_svsr.py"
    script_path.write_text("import vapoursynth as vs\nvs.core.svsr.Split(vs.core.std.BlankClip())\n")
    result = subprocess.run([sys.executable, script_path], capture_output=True, text=True)
    assert re.search(r"Split: .*; rename any script .*vs_svsr\.py", result.stderr)
