import re
from dataclasses import fields, replace

import pytest
from helpers import ROOT, load_photo

from vs_svsr.errors import SvsrError
from vs_svsr.networks.checkpoint import ARCHITECTURES, PRESETS


@pytest.mark.parametrize(
    ("preset", "name", "value", "expected_message"),
    [
        ("fast", "width", 528, "width=528 is invalid; it must be an integer from 16 to 512."),
        ("fast", "width", 20, "width=20 is invalid; it must be a multiple of 16"),
        ("fast", "width", 32.0, "width=32.0 is invalid"),
        ("fast", "encoder_blocks", -1, "encoder_blocks=-1 is invalid; it must be an integer from 0 to 128."),
        ("fast", "scales", (), "scales=[] is invalid; it must be a list of 1 to 16 integers from 1 to 8."),
        ("fast", "scales", (2, 9), "scales=[2, 9] is invalid"),
        ("fast", "scales", 2, "scales=2 is invalid"),
        ("paper", "decoder", (8,) * 17, "a list of 1 to 16 integers"),
        ("narrow", "heads", 0, "heads=0 is invalid"),
        ("narrow", "heads", 3, "width=32 is invalid; it must be a multiple of heads=3."),
    ],
)
def test_invalid_value_is_rejected(preset, name, value, expected_message):
    with pytest.raises(SvsrError, match=re.escape(expected_message)):
        replace(PRESETS[preset], **{name: value})


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda architecture: architecture.name)
def test_every_numeric_field_has_documented_limits(architecture):
    manual = (ROOT / "docs/formats.md").read_text("utf-8")
    [row] = [line for line in manual.splitlines() if line.startswith(f"| `{architecture.name}` |")]
    for field in fields(architecture.config_class):
        if not isinstance(field.default, bool):
            minimum, maximum = field.metadata["limits"]
            assert f"`{field.name}` {minimum}–{maximum}" in row


def test_train_command_applies_the_limits(svsr, tmp_path):
    load_photo().save(tmp_path / "photo.png")
    command = "train", tmp_path / "photo.png", "-o", tmp_path / "run", "--steps", 1
    svsr(*command, "--set", "reconstruction_blocks=100000000", expected_error="an integer from 0 to 128")
