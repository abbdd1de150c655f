import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from vs_svsr.engine import devices

CPU = torch.device("cpu")
CUDA = torch.device("cuda:0")
MIB = 2**20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these limits are read only on Linux")

# Prints the free memory under a limit 256 MiB above the usage, and whether 90% and 110% of that can be allocated.
RLIMIT_SCRIPT = """
import mmap, resource, sys
import psutil, torch
from vs_svsr.engine.devices import get_free_memory

limit = getattr(resource, sys.argv[1])
used_bytes = getattr(psutil.Process().memory_info(), sys.argv[2])
resource.setrlimit(limit, (used_bytes + 2**28, resource.getrlimit(limit)[1]))
free_bytes = get_free_memory(torch.device("cpu"))
print(free_bytes)
for fraction in 0.9, 1.1:
    try:
        mmap.mmap(-1, int(fraction * free_bytes), mmap.MAP_PRIVATE).close()
        print("allocated")
    except OSError:
        print("failed")
"""


@linux_only
@pytest.mark.parametrize(("limit", "usage_field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_free_memory_is_what_a_resource_limit_allows(limit, usage_field):
    output = subprocess.check_output([sys.executable, "-c", RLIMIT_SCRIPT, limit, usage_field], text=True)
    free_bytes, *outcomes = output.split()
    assert 240 * MIB < int(free_bytes) <= 257 * MIB
    assert outcomes == ["allocated", "failed"]


@linux_only
@pytest.mark.parametrize(
    ("membership", "limits", "expected_limit"),
    [
        pytest.param("0::/a/b\n", {"a/b/memory.max": 9000, "a/memory.max": "max"}, 9000, id="own cgroup"),
        pytest.param("0::/a/b\n", {"a/b/memory.max": 9000, "a/memory.max": 8000}, 8000, id="ancestor"),
        pytest.param("0::/\n", {"memory.max": 7000}, 7000, id="container"),
        pytest.param("4:memory:/a\n", {"memory/memory.limit_in_bytes": 6000}, 6000, id="v1"),
        pytest.param("4:memory:/a\n0::/a\n", {"a/memory.max": 5000}, 5000, id="hybrid"),
        pytest.param("0::/a\n", {"a/memory.max": "max", "other/memory.max": 5000}, None, id="unlimited"),
    ],
)
def test_free_memory_is_within_cgroup_limits(tmp_path, monkeypatch, membership, limits, expected_limit):
    (tmp_path / "cgroup").write_text(membership)
    for name, limit in limits.items():
        limit_file = tmp_path / "root" / name
        limit_file.parent.mkdir(parents=True, exist_ok=True)
        limit_file.write_text(f"{limit if limit == 'max' else limit * MIB}\n")
    monkeypatch.setattr(devices, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(devices, "CGROUP_ROOT", tmp_path / "root")
    available_bytes = 2**40
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available_bytes))
    resident_bytes = psutil.Process().memory_info().rss
    expected = available_bytes if expected_limit is None else expected_limit * MIB - resident_bytes
    assert devices.get_free_memory(CPU) == pytest.approx(expected, abs=16 * MIB)


@pytest.mark.parametrize(("memory_fraction", "expected"), [(1, 4.5e9), (0.5, 1e9)])
def test_free_gpu_memory_excludes_what_graphs_have_reserved(monkeypatch, memory_fraction, expected):
    reserved_bytes = {"tensors": 1e9, "graph pools": 2e9, "cache": 3e9}
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: reserved_bytes.pop("cache", None))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: sum(reserved_bytes.values()))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (7.5e9 - sum(reserved_bytes.values()), 8e9))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: memory_fraction)
    assert devices.get_free_memory(CUDA) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NVIDIA GeForce GTX 1660 SUPER", "fp32"),
        ("Quadro T1000", "fp32"),
        ("NVIDIA GeForce RTX 2060", "fp16"),
        ("Tesla T4", "fp16"),
        ("NVIDIA RTX 2000 Ada Generation", "fp16"),
    ],
)
def test_gpus_with_unreliable_fp16_default_to_fp32(monkeypatch, name, expected):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    assert devices.choose_precision(None, CUDA) == expected
    assert devices.choose_precision("fp16", CUDA) == "fp16"
