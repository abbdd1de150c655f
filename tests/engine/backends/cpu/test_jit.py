import os
import subprocess
import sys

SCRIPT = """
import torch
from vs_svsr.engine.backends.cpu import color

output = color.shuffle_residual(torch.ones(1, 1, 12), torch.ones(1, 1), torch.ones(4), 2)
assert output.tolist() == [[3, 3], [3, 3]]
print(len(color._shuffle_residual.stats.cache_hits))
"""


def count_cache_hits(**environment):
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | environment))


def test_kernels_are_cached_between_processes(tmp_path):
    assert [count_cache_hits(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == [0, 1]


def test_kernels_run_without_a_cache_directory():
    assert count_cache_hits(NUMBA_CACHE_DIR="", NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator") == 0
