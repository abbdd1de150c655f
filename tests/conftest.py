import os
import shutil
import sysconfig
import weakref

import pytest
import torch
from hypothesis import HealthCheck, settings

from vs_svsr.cli.doctor import link_vspipe
from vs_svsr.cuda_graphs import CapturedGraph

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# As an activated environment has them. The pictures here are too small for threads to help.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
os.environ["VIRTUAL_ENV"] = sysconfig.get_path("data")
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    for marker in item.iter_markers("needs"):
        if not shutil.which(marker.args[0]):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {marker.args[0]}")


@pytest.fixture(scope="session", autouse=True)
def linked_vspipe(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))  # the user's own is left alone
    link_vspipe()


@pytest.fixture
def stub_graphs(monkeypatch):
    """Replace CUDA graph capture. Returns the set of graphs that are alive."""

    class StubGraph:
        """Like a real graph, it gives no result until it is replayed, and then overwrites the last."""

        def __init__(self, function, inputs):
            self.function = function
            self.inputs = [x.clone() for x in inputs]
            self.outputs = [torch.full_like(y, torch.nan) for y in function(*self.inputs)]

        def replay(self):
            torch._foreach_copy_(self.outputs, self.function(*self.inputs))

    def capture_graph(function, inputs):
        graph = StubGraph(function, inputs)
        live_graphs.add(graph)
        return CapturedGraph(graph, graph.inputs, graph.outputs)

    live_graphs = weakref.WeakSet()
    monkeypatch.setattr("vs_svsr.engine.backends.cuda.graphs.capture_graph", capture_graph)
    return live_graphs


@pytest.fixture
def svsr(capsys):
    """Run the command in this process. Return its output, or with `expected_error` check and return its error line."""
    from vs_svsr.cli.main import main

    def run(*arguments, expected_error=None):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        if expected_error is None:
            assert status == 0, err
            return out
        [line] = [line for line in err.splitlines() if line.startswith("svsr:")]
        assert status != 0
        assert expected_error in line
        assert "Traceback" not in err
        return line

    return run
