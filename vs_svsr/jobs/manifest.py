"""job.json: what an unfinished job was asked to do, so that it resumes only with the same request."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vs_svsr.errors import SvsrError
from vs_svsr.files import write_atomically
from vs_svsr.jobs.options import NetworkOptions
from vs_svsr.jobs.plan import JobPlan
from vs_svsr.media.input.script import evaluate_script
from vs_svsr.media.input.time_range import TimeRange

FORMAT = 3
MANIFEST_NAME = "job.json"
BLOCK_SIZE = 2**20
SAMPLED_BLOCK_COUNT = 16
FORMAT_1_MODEL_DIGESTS = {
    ("TransSVSR", "default"): "d1f1acdc7ba37991da9c1032670487a54dda80e4a5da6bd4a1cecba9d04e0135",
    ("TransSVSR", "fast"): "ca240e31b9360feafdf8127a34be231d2b198d894b50f631b9d225a9b51c9ac8",
    ("SwiniPASSR", "default"): "80c358889b26e46efe6ebfdfbe03ec5407e3a62b8e50bb54745673fa5255f253",
}
FORMAT_3_DEFAULTS: dict[str, Any] = {
    "start": None,
    "end": None,
    "crop": None,
    "deinterlace": "field",
    "projection": None,
    "encoder_options": [],
    "restore": 0,
}

type Request = dict[str, Any]
"""The options that decide the segments, and digests of the input and the models, under their stored keys."""


@dataclass(frozen=True)
class DeviceSettings:
    """What makes each frame bit-exact from run to run."""

    device_type: str
    precision: str
    tile: int


def describe_request(plan: JobPlan) -> Request:
    """Return the request as it is stored. Without a time range, this reads the whole input."""
    options = plan.options
    overrides, network, output = options.input, options.network, options.output
    request = {
        "input": _hash_input(plan),
        "reading": {
            "layout": overrides.layout,
            "swap": overrides.swap,
            "progressive": overrides.progressive,
            "rate": overrides.frame_rate,
        },
        "deinterlace": overrides.deinterlace,
        "projection": overrides.projection,
        "start": options.time_range.start,
        "end": options.time_range.end,
        "filter": network.filter,
        "model": _hash_models(network),
        "ensemble": network.ensemble,
        "restore": network.restore,
        "precision": network.precision,
        "tile": network.tile,
        "scale": output.scale,
        "size": output.size,
        "layout": output.layout,
        "crop": output.crop and plan.crop,
        "encoder": output.encoder,
        "quality": output.quality,
        "preset": output.preset,
        "depth": output.depth,
        "encoder_options": output.encoder_options,
        "segment": options.segment,
    }
    stored: Request = json.loads(json.dumps(request, default=str))
    return stored


def _hash_file(path: Path) -> bytes:
    digest, size = hashlib.sha256(), path.stat().st_size
    with (
        path.open("rb") as file,
        tqdm(desc="Fingerprinting", total=size, unit="B", unit_scale=True, leave=False, delay=1) as progress,
    ):
        while block := file.read(BLOCK_SIZE):
            digest.update(block)
            progress.update(len(block))
    return digest.digest()


def _hash_file_samples(path: Path) -> bytes:
    """Hash the size and evenly spaced blocks, which cover a small file completely."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(size // SAMPLED_BLOCK_COUNT, BLOCK_SIZE)):
            file.seek(offset)
            digest.update(file.read(BLOCK_SIZE))
    return digest.digest()


def _combine_digests(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _hash_input(plan: JobPlan) -> str:
    files = plan.stereo.files
    paths = files.left + files.right
    if files.is_script:
        return _combine_digests(evaluate_script(path).digest for path in paths)
    return _combine_digests(map(_hash_file if plan.options.time_range == TimeRange() else _hash_file_samples, paths))


def _hash_models(network: NetworkOptions, version: int = FORMAT) -> str:
    """A bundled model is identified by its name, so that a job outlives an upgrade. Format 1 hashed its file."""
    from vs_svsr.engine.models import get_restoration_path, is_bundled, resolve_model_path

    def identify_model(model: str) -> bytes:
        if not is_bundled(model, network.filter):
            path = resolve_model_path(model, network.filter)
            return _hash_file(path) + (_hash_file(get_restoration_path(path)) if network.restore else b"")
        if version == 1:
            return bytes.fromhex(FORMAT_1_MODEL_DIGESTS.get((network.filter, model.lower()), ""))
        return model.lower().encode()

    return _combine_digests(map(identify_model, network.model))


@dataclass(frozen=True)
class Manifest:
    """The contents of job.json, migrated to the current format."""

    request: Request
    settings: DeviceSettings
    version: int = FORMAT
    """The format in which it was stored."""

    def save(self, directory: Path) -> None:
        """Write the manifest in the current format."""
        settings = self.settings
        fields = {"device": settings.device_type, "precision": settings.precision, "tile": settings.tile}
        with write_atomically(directory / MANIFEST_NAME) as partial:
            partial.write_text(json.dumps({"format": FORMAT, "asked": self.request, **fields}, indent=1))

    @staticmethod
    def load(directory: Path, plan: JobPlan) -> Manifest:
        """Read the manifest of any format. `plan` supplies what an earlier format did not record."""
        try:
            fields = json.loads((directory / MANIFEST_NAME).read_bytes())
            if (version := fields["format"]) <= FORMAT:
                settings = DeviceSettings(str(fields["device"]), str(fields["precision"]), int(fields["tile"]))
                return Manifest(_migrate_request(dict(fields["asked"]), version, plan), settings, version)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise SvsrError(f"the unfinished job in {directory} is corrupt; pass --restart to begin again.") from error
        raise SvsrError(f"the unfinished job in {directory} is from a later vs-svsr; upgrade, or pass --restart.")

    def check_unchanged(self, request: Request, device_type: str, directory: Path) -> None:
        """Raise `SvsrError` if `request` or the device differs from what the job began with."""
        stored, current = self.request | {"device": self.settings.device_type}, request | {"device": device_type}
        if changed := [key for key in current if stored.get(key) != current[key]]:
            raise SvsrError(
                f"the {' and '.join(changed)} changed since the unfinished job in {directory} began; "
                "revert the change to resume, or pass --restart."
            )


def _migrate_request(request: Request, version: int, plan: JobPlan) -> Request:
    network = plan.options.network
    if version == 1 and request["model"] == _hash_models(network, version):
        request["model"] = _hash_models(network)
    if version < 3:
        request = FORMAT_3_DEFAULTS | request
        request["reading"]["progressive"] = plan.options.input.progressive  # it was always stored as false
    return request
