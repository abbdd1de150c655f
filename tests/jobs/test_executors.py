"""Sharing a job among devices, and over a real local Dask cluster."""

import json
import os
import subprocess
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from distributed import Client
from helpers import read_video
from job_helpers import LOSSLESS, wait_until

from vs_svsr.errors import SvsrError
from vs_svsr.jobs.executors import DaskExecutor
from vs_svsr.jobs.segments import get_job_directory

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def test_several_devices_share_the_segments(svsr, input_video, expected_frames, tmp_path, made_segments):
    svsr("upscale", input_video, tmp_path / "out.mkv", *LOSSLESS, "--device", "cpu", "--device", "cpu")
    assert sorted(made_segments) == list(range(15))
    assert np.array_equal(read_video(tmp_path / "out.mkv")[0], expected_frames)


class Cluster:
    """A scheduler, and any other processes that a test starts."""

    def __init__(self, directory, stack):
        self.directory, self.stack = directory, stack
        file = directory / "scheduler.json"
        environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
        self.scheduler = self.start(
            "dask", "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", file, env=environment
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), self.scheduler)
        self.address = json.loads(file.read_text())["address"]

    def start(self, *command, **options):
        process = self.stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, **options))
        self.stack.callback(kill_process_tree, process)
        return process

    def start_worker(self, *options):
        return self.start("dask", "worker", self.address, *LOOPBACK, "--local-directory", self.directory, *options)


def kill_process_tree(process):
    if process.poll() is None:
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            child.kill()


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def test_a_killed_workers_finished_segments_are_not_run_again(cluster, input_video, expected_frames, tmp_path):
    output, worker_options = tmp_path / "out.mkv", ("--no-nanny", "--nthreads", "1")
    first_worker = cluster.start_worker(*worker_options)
    job = cluster.start("svsr", "upscale", input_video, output, *LOSSLESS, "--scheduler", cluster.address)
    wait_until((get_job_directory(output) / "000005.mkv").exists, job)
    first_worker.kill()
    finished_count = len(list(get_job_directory(output).glob("0*.mkv")))
    assert not output.exists()

    cluster.start_worker(*worker_options)
    assert job.wait(300) == 0
    assert np.array_equal(read_video(output)[0], expected_frames)
    with Client(cluster.address) as client:
        [task_count] = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert task_count <= 15 - finished_count + 1  # the last result may have died with the worker


def test_worker_threads_and_cluster_failures(cluster):
    cluster.start_worker("--nthreads", "2")  # under a nanny, which sets OMP_NUM_THREADS=1 and restarts it
    executor = DaskExecutor(cluster.address, None)
    assert executor.call(lambda device: __import__("torch").get_num_threads()) == 2
    with pytest.raises(SvsrError, match="several workers died on the same segment"):
        executor.call(lambda device: os._exit(1))
    with pytest.raises(SvsrError, match="stopped or cancelled the work"):
        executor.call(lambda pid, device: (os.kill(pid, 9), __import__("time").sleep(60)), cluster.scheduler.pid)
