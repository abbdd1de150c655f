"""Making a job's segments: on this machine's devices, or on a Dask cluster."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import lru_cache

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.jobs import segments
from vs_svsr.jobs.manifest import DeviceSettings
from vs_svsr.jobs.plan import JobPlan
from vs_svsr.jobs.segments import Job

type ProgressCallback = Callable[[int], object]
"""Receives the number of frames that have just been finished."""


def resolve_device_settings(plan: JobPlan, device: str | None) -> DeviceSettings:
    """Load the plan's models, and return the settings that the filter would choose on this machine."""
    from vs_svsr.engine.engine import Engine

    network = plan.options.network
    engine = Engine(
        network.filter,
        plan.input_size,
        scale=plan.spec.scale,
        model=network.model,
        device=device,
        precision=network.precision,
        tile=network.tile,
        ensemble=network.ensemble,
        restore=network.restore,
    )
    return DeviceSettings(engine.device.type, engine.precision, engine.plan.tile)


class LocalExecutor:
    """One thread for each device, which takes the next unfinished segment."""

    def __init__(self, devices: Sequence[str | None]) -> None:
        self.devices = devices

    def describe_devices(self, device_type: str) -> str:
        """Name the devices for the plan."""
        return ", ".join(device or device_type for device in self.devices)

    def call[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Return `function(*arguments, device)` for the first device."""
        return function(*arguments, self.devices[0])

    def make_segments(self, job: Job, segment_indices: Sequence[int], on_progress: ProgressCallback) -> None:
        """Make the segments, and stop all threads at the first error."""
        pending_indices, stop_event = iter(segment_indices), threading.Event()

        def on_frame() -> None:
            if stop_event.is_set():
                raise CancelledError
            on_progress(1)

        def make_pending_segments(clip: vs.VideoNode) -> None:
            for segment_index in pending_indices:
                segments.make_segment(job, clip, segment_index, on_frame)

        pool = ThreadPoolExecutor(len(self.devices))
        try:
            futures = [pool.submit(make_pending_segments, job.build_clip(device)) for device in self.devices]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stop_event.set()
            pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))


_worker_lock = threading.Lock()
_build_worker_clip = lru_cache(1)(Job.build_clip)


def _run_on_worker[T](function: Callable[..., T], *arguments: object) -> T:
    """Run one task at a time, since a worker's threads share its device, and give that task all the worker's cores."""
    import torch
    from distributed import get_worker

    with _worker_lock:
        torch.set_num_threads(get_worker().state.nthreads)  # Dask's nanny sets OMP_NUM_THREADS=1
        return function(*arguments)


def _make_worker_segment(job: Job, segment_index: int, device: str | None) -> int:
    if not (job.directory.exists() and job.plan.stereo.files.path.exists()):
        raise SvsrError("a worker cannot see the input or the output's directory; share both, at the same paths.")
    if not job.is_finished(segment_index):  # Dask runs a task again if its result is lost with its worker
        segments.make_segment(job, _build_worker_clip(job, device), segment_index)
    return len(job.get_frames(segment_index))


class DaskExecutor:
    """One task for each segment. Dask runs a dead worker's tasks again elsewhere."""

    def __init__(self, address: str, device: str | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise SvsrError('--scheduler needs Dask; install "vs-svsr[dask]".') from None
        try:
            self.client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SvsrError(f"no Dask scheduler answers at {address}; start one, or check the address.") from error
        self.address, self.device = address, device

    def describe_devices(self, device_type: str) -> str:
        """Name the devices for the plan."""
        return f"each worker's {self.device or device_type} at {self.address}"

    def call[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Return `function(*arguments, device)`, computed on any worker."""
        with self._translate_errors():
            result: T = self.client.submit(_run_on_worker, function, *arguments, self.device, pure=False).result()
        return result

    def make_segments(self, job: Job, segment_indices: Sequence[int], on_progress: ProgressCallback) -> None:
        """Make the segments, and cancel the rest at the first error."""
        from distributed import as_completed

        with self._translate_errors():
            pending = {
                self.client.submit(
                    _run_on_worker, _make_worker_segment, job, index, self.device, priority=-index, pure=False
                )
                for index in segment_indices
            }
            try:
                for future in as_completed(pending, loop=self.client.loop):
                    on_progress(future.result())
                    pending.remove(future)
                    future.release()  # or Dask would recompute the result when its worker dies
            finally:
                if self.client.status == "running":
                    self.client.cancel(list(pending))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError, FutureCancelledError
        from distributed.comm.core import CommClosedError

        try:
            yield
        except KilledWorker as error:
            raise SvsrError(
                "several workers died on the same segment; check their logs and --memory-limit, "
                "and run the same command to resume."
            ) from error
        except (FutureCancelledError, ClosedClientError, CommClosedError) as error:
            raise SvsrError(
                f"the scheduler at {self.address} stopped or cancelled the work; start it, "
                "and run the same command to resume."
            ) from error


type Executor = LocalExecutor | DaskExecutor
