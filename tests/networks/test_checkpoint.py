import json
import subprocess
import sys
import time
from dataclasses import fields

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from vs_svsr.engine.models import resolve_model_path
from vs_svsr.errors import SvsrError
from vs_svsr.networks import checkpoint

FAST_PATH = resolve_model_path("fast", "TransSVSR")


def read_metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def test_save_and_load_preserve_the_network(tmp_path):
    expected = checkpoint.load_checkpoint(FAST_PATH)
    path = tmp_path / "é $%'.safetensors"
    checkpoint.save_checkpoint(expected, path)
    actual = checkpoint.load_checkpoint(path)
    assert actual.config == expected.config == checkpoint.PRESETS["fast"]
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["v4-streaming", "v4-swinipassr", "v1-paper"])
def test_saved_file_has_the_frozen_keys_and_values(extract_checkpoint, tmp_path, name):
    frozen_path = extract_checkpoint(name)
    saved_path = tmp_path / "saved.safetensors"
    checkpoint.save_checkpoint(checkpoint.load_checkpoint(frozen_path), saved_path)
    assert read_metadata(saved_path) == read_metadata(frozen_path) | {"format": "4"}
    torch.testing.assert_close(load_file(saved_path), load_file(frozen_path), atol=0, rtol=0)


@pytest.mark.parametrize("preset", checkpoint.PRESETS)
def test_every_config_field_is_stored(preset):
    config = checkpoint.PRESETS[preset]
    stored_config = json.loads(checkpoint.build_metadata(config, {})["config"])
    assert {field.name for field in fields(config)} - stored_config.keys() == {"scales"}


def test_loading_does_not_advance_the_random_generator():
    expected_state = torch.get_rng_state()
    checkpoint.load_checkpoint(FAST_PATH)
    assert torch.equal(torch.get_rng_state(), expected_state)


@given(st.integers(0, FAST_PATH.stat().st_size - 1))
def test_truncated_file_is_rejected(tmp_path, length):
    path = tmp_path / "truncated"
    path.write_bytes(FAST_PATH.read_bytes()[:length])
    with pytest.raises(SvsrError, match="corrupt"):
        checkpoint.load_checkpoint(path)


@given(st.integers(0, FAST_PATH.stat().st_size - 1), st.integers(1, 255))
def test_changed_byte_is_rejected(tmp_path, offset, bit_mask):
    content = bytearray(FAST_PATH.read_bytes())
    content[offset] ^= bit_mask
    path = tmp_path / "changed"
    path.write_bytes(content)
    with pytest.raises(SvsrError):
        checkpoint.load_checkpoint(path)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"format": "5"}, "format 5.*upgrade"),
        ({"network": "other"}, "corrupt"),
        ({"config": "[]"}, "corrupt"),
        ({"config": '{"unknown": 8}'}, "corrupt"),
        ({"config": '{"width": 8}'}, "unsupported config: width=8"),
        ({"scales": "[5]"}, "corrupt"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, overrides, expected_message):
    path = tmp_path / "invalid"
    save_file(load_file(FAST_PATH), path, read_metadata(FAST_PATH) | overrides)
    with pytest.raises(SvsrError, match=expected_message):
        checkpoint.load_checkpoint(path)


@pytest.mark.parametrize(
    ("network", "config", "scales", "expected_message"),
    [
        ("trans-svsr-streaming", {"reconstruction_blocks": 10**8}, [2], "reconstruction_blocks=100000000"),
        ("trans-svsr-streaming", {"width": 2**20}, [2], "width=1048576"),
        ("trans-svsr-streaming", {}, [10**4], r"scales=\[10000\]"),
        ("trans-svsr", {"decoder": [10**6]}, [2], r"decoder=\[1000000\]"),
        ("swinipassr", {"window": 1000}, [2], "window=1000"),
        # These are within the limits, but describe many weights that the file does not have.
        ("trans-svsr-streaming", {"width": 512, "reconstruction_blocks": 128}, [2], "corrupt"),
        (
            "trans-svsr-streaming",
            {"reconstruction_blocks": 128, "apart": [2], "blocks_apart": True},
            [2] * 16,
            "corrupt",
        ),
        ("trans-svsr", {"width": 512, "layers": 32, "decoder": [2048] * 16}, [2], "corrupt"),
        ("swinipassr", {"width": 512, "groups": 16, "layers": 24, "heads": 32, "window": 32}, [2], "corrupt"),
    ],
)
def test_huge_config_is_rejected_within_a_second(tmp_path, network, config, scales, expected_message):
    weights = {"x": torch.zeros(1, dtype=torch.float16)}
    metadata = {
        "format": "4",
        "network": network,
        "config": json.dumps(config),
        "scales": json.dumps(scales),
        "sha256": checkpoint.compute_checksum(weights),
    }
    save_file(weights, tmp_path / "huge", metadata)
    start_time = time.thread_time()
    with pytest.raises(SvsrError, match=expected_message):
        checkpoint.load_checkpoint(tmp_path / "huge")
    assert time.thread_time() - start_time < 1


def test_computing_shapes_does_not_import_the_compiler():
    script = """
import sys
from vs_svsr.networks import checkpoint

for config in checkpoint.PRESETS.values():
    checkpoint.compute_weight_shapes(config)
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_nan_weight_is_rejected_despite_a_valid_checksum(tmp_path):
    network = checkpoint.load_checkpoint(FAST_PATH)
    network.encoder[0].bias.data[0] = torch.nan
    checkpoint.save_checkpoint(network, tmp_path / "nan")
    with pytest.raises(SvsrError, match="corrupt"):
        checkpoint.load_checkpoint(tmp_path / "nan")


def test_pickle_is_not_loaded(tmp_path):
    path = tmp_path / "model.pth"
    torch.save(checkpoint.load_checkpoint(FAST_PATH).state_dict(), path)
    with pytest.raises(SvsrError, match="not a vs-svsr checkpoint"):
        checkpoint.load_checkpoint(path)
