import lzma

import pytest
import torch
from helpers import FIXTURES


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def extract_checkpoint(tmp_path):
    """Return a function that decompresses the frozen checkpoint called `name`, and returns its path."""

    def extract(name):
        path = tmp_path / f"{name}.safetensors"
        path.write_bytes(lzma.decompress((FIXTURES / f"checkpoints/{name}.safetensors.xz").read_bytes()))
        return path

    return extract
