"""Running one job, from an input to a finished output."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import av
from tqdm import tqdm

from vs_svsr.errors import SvsrError
from vs_svsr.files import lock_directory, write_atomically
from vs_svsr.jobs import segments
from vs_svsr.jobs.executors import Executor, resolve_device_settings
from vs_svsr.jobs.graph import build_output_clip, build_output_eyes
from vs_svsr.jobs.manifest import FORMAT, DeviceSettings, Manifest, describe_request
from vs_svsr.jobs.migration import find_outdated_reason
from vs_svsr.jobs.options import JobOptions
from vs_svsr.jobs.plan import JobPlan, describe_plan, make_plan, rehearse_muxing
from vs_svsr.jobs.segments import SEGMENT_PATTERN, Job
from vs_svsr.layout import Layout
from vs_svsr.media.images import IMAGE_FORMATS, write_image
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.source import open_source
from vs_svsr.media.output import mux
from vs_svsr.media.output.encoders import MUXERS
from vs_svsr.media.output.options import list_output_paths
from vs_svsr.media.timeline import insert_midpoints


def run_job(
    files: InputFiles,
    output: Path,
    options: JobOptions,
    executor: Executor,
    *,
    overwrite: bool = False,
    restart: bool = False,
    dry_run: bool = False,
) -> list[Path]:
    """Plan the job, print the plan, and carry it out unless `dry_run`. Return the files that were written."""
    output = output.expanduser().absolute()
    paths = list_output_paths(output, options.output)
    _check_output_paths(files, options, paths, overwrite)
    plan = make_plan(files, options, output.suffix)
    settings = executor.call(resolve_device_settings, plan)
    device = f"{executor.describe_devices(settings.device_type)} in {settings.precision}"
    report = sys.stdout if dry_run else sys.stderr
    print(f"{files.path} to {' and '.join(map(str, paths))}", file=report)
    for label, text in describe_plan(plan, device):
        _print_plan_line(label, text, report)
    directory = segments.get_job_directory(output)
    if dry_run:
        if any(directory.glob(SEGMENT_PATTERN)) and not restart:
            _print_plan_line(
                "Resume", f"{directory} has finished segments; any that would now differ are made again", report
            )
        return []

    with _open_job_directory(directory, output):
        with ExitStack() as stack:
            partial_paths = [stack.enter_context(write_atomically(path, directory)) for path in paths]
            if files.is_photo:
                executor.call(_write_photo, plan, partial_paths)
            else:
                _write_video(plan, settings, partial_paths, executor, restart)
            _check_output_paths(files, options, paths, overwrite)  # days may have passed
        segments.clear_job_directory(directory)
    return paths


def _print_plan_line(label: str, text: str, file: TextIO) -> None:
    print(f"  {label:9}{text}", file=file)


def _check_output_paths(files: InputFiles, options: JobOptions, paths: Sequence[Path], overwrite: bool) -> None:
    kind, suffixes = ("a photo", IMAGE_FORMATS) if files.is_photo else ("video", MUXERS)
    inputs = [*files.left, *files.right, *filter(None, [options.streams.streams_from])]
    for path in paths:
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise SvsrError(f"{path} is not a name for {kind}; give a file name that ends in {', '.join(suffixes)}.")
        if path.exists() and any(map(path.samefile, inputs)):
            raise SvsrError(f"{path} is the input; write to another file.")
        if path.exists() and not overwrite:
            raise SvsrError(f"{path} exists; choose another name, or pass --overwrite.")


@contextmanager
def _open_job_directory(directory: Path, output: Path) -> Iterator[None]:
    is_locked = False
    try:
        with lock_directory(directory):
            is_locked = True
            yield
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise SvsrError(f"{output} cannot be written ({error.strerror}); try .mkv, or another --encoder.") from error
    finally:
        if is_locked:
            segments.remove_if_unused(directory)


def _write_photo(plan: JobPlan, paths: Sequence[Path], device: str | None) -> None:
    eyes = open_source(plan.stereo, paths[0].parent).eyes
    clips = [build_output_clip(plan, eyes, device)] if len(paths) == 1 else build_output_eyes(plan, eyes, device)
    for clip, path in zip(clips, paths, strict=True):
        write_image(clip, path, plan.stereo.files.path, plan.options.output.quality)


def _write_video(
    plan: JobPlan, settings: DeviceSettings, paths: Sequence[Path], executor: Executor, restart: bool
) -> None:
    directory, options = paths[0].parent, plan.options
    manifest = _open_manifest(directory, plan, settings, restart)
    network = replace(options.network, precision=manifest.settings.precision, tile=manifest.settings.tile)
    plan = replace(plan, options=replace(options, network=network))

    source = open_source(plan.stereo, directory, options.time_range, options.streams.streams_from)
    end_time = math.inf if options.time_range.end is None else float(source.timestamps[-1])
    companions = mux.Companions(plan.streams, source.clocks, plan.tags_path, end_time)
    if plan.streams:
        rehearse_muxing(plan, companions)

    job = Job.create(directory, plan, source, manifest.request["input"] + manifest.request["model"])
    pending_indices = _list_pending_segments(job, manifest, executor)
    frame_count = len(job.pairs) * plan.spec.packing.frames_per_pair
    finished_count = frame_count - sum(len(job.get_frames(index)) for index in pending_indices)
    name = plan.stereo.files.path.name
    with tqdm(desc=name, total=frame_count, initial=finished_count, unit="frame", smoothing=0.05) as progress:
        executor.make_segments(job, pending_indices, progress.update)

    timestamps = insert_midpoints(source.timestamps) if plan.spec.layout is Layout.FRAMES else source.timestamps
    segment_paths = [job.get_segment_path(index) for index in job.segment_indices]
    video = mux.VideoTrack(plan.stereo, plan.spec, segment_paths, timestamps, dict(source.eyes[0].get_frame(0).props))
    mux.write_output(paths[0], plan.muxer, video, companions)
    for stream_index, path in enumerate(paths[1:], 1):
        mux.write_output(path, plan.muxer, replace(video, stream_index=stream_index), replace(companions, streams=()))


def _open_manifest(directory: Path, plan: JobPlan, settings: DeviceSettings, restart: bool) -> Manifest:
    """Start a new job, or check that the unfinished one was asked for the same output."""
    request = describe_request(plan)
    if restart or not any(directory.glob(SEGMENT_PATTERN)):
        segments.clear_job_directory(directory)
        Manifest(request, settings).save(directory)
    manifest = Manifest.load(directory, plan)
    manifest.check_unchanged(request, settings.device_type, directory)
    return manifest


def _list_pending_segments(job: Job, manifest: Manifest, executor: Executor) -> list[int]:
    """Return the segments to make, and report what became of those that existed."""
    stored_paths = set(job.directory.glob(SEGMENT_PATTERN))
    finished_indices = [index for index in job.segment_indices if job.is_finished(index)]
    reason = "they are corrupt or incomplete"
    if manifest.version < FORMAT:
        if finished_indices:
            path = job.get_segment_path(finished_indices[0])
            if outdated_reason := executor.call(find_outdated_reason, job, path):
                finished_indices, reason = [], outdated_reason
        for path in stored_paths - set(map(job.get_segment_path, finished_indices)):
            path.unlink()
        manifest.save(job.directory)
    if stored_paths:
        text = f"{len(finished_indices)} of {len(job.segment_indices)} segments are finished"
        if remade_count := len(stored_paths) - len(finished_indices):
            text += f"; {remade_count} are made again, because {reason}"
        _print_plan_line("Resume", text, sys.stderr)
    return sorted(set(job.segment_indices) - set(finished_indices))
