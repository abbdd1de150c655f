"""The peers: realesr-animevideov3 in vs-mlrt and vsrealesrgan. Its weights are random, which does not affect speed."""

import tempfile
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import torch
import torch.nn.functional as F
import vapoursynth as vs
from torch import nn

from vs_svsr.engine import devices
from vs_svsr.geometry import ceil_div
from vs_svsr.networks.layers import has_bfloat16

MLRT_DEVICE_TYPES = {"mlrt-ov": "cpu", "mlrt-ort": "cpu", "mlrt-trt": "cuda"}
VSREALESRGAN_MODULES = {"vsrealesrgan": ["vsrealesrgan"], "vsrealesrgan-trt": ["vsrealesrgan", "torch_tensorrt"]}
PEERS = [*MLRT_DEVICE_TYPES, *VSREALESRGAN_MODULES]
GPU_STREAM_COUNTS = 1, 2, 3, 4
CPU_TILE_SIDES = None, 512, 256
TILE_OVERLAP = 8  # vs-mlrt's default for this network
TEMP_DIRECTORY = tempfile.TemporaryDirectory()


def make_conv(in_channels, out_channels):
    """Return a 3×3 convolution that preserves height and width."""
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


class Compact(nn.Module):
    """SRVGGNetCompact in the shape of realesr-animevideov3."""

    def __init__(self, scale):
        super().__init__()
        layers = [make_conv(3, 64), nn.PReLU(64)]
        for _ in range(16):
            layers += [make_conv(64, 64), nn.PReLU(64)]
        self.scale = scale
        self.body = nn.Sequential(*layers, make_conv(64, 3 * scale**2), nn.PixelShuffle(scale))

    def forward(self, x):
        """Upscale (batch, 3, height, width) by `scale`."""
        return self.body(x) + F.interpolate(x, scale_factor=self.scale)


def is_peer_available(name, device):
    """Return whether the peer `name` is installed and runs on `device`."""
    if name in VSREALESRGAN_MODULES:
        return device.type == "cuda" and all(map(find_spec, VSREALESRGAN_MODULES[name]))
    has_plugin = hasattr(vs.core, name.removeprefix("mlrt-"))
    return device.type == MLRT_DEVICE_TYPES[name] and has_plugin and find_spec("onnx") is not None


def list_peer_options(name, device):
    """Return the option sets to try for the peer `name`, of which the fastest counts."""
    if device.type == "cuda":
        return [{"num_streams": count} for count in GPU_STREAM_COUNTS]
    # The runtimes divide the cores among the streams: one frame on all cores, or one frame on each.
    stream_counts = sorted({1, torch.get_num_threads()})
    option_sets = [{"num_streams": count, "tile": side} for count, side in product(stream_counts, CPU_TILE_SIDES)]
    if name == "mlrt-ov" and has_bfloat16(device):  # ONNX Runtime has no bf16 convolution on a CPU
        return [options | {"bf16": bf16} for options, bf16 in product(option_sets, (True, False))]
    return option_sets


def upscale_eyes(name, eyes, scale, device, precision, **options):
    """Upscale both YUV `eyes` with the peer `name`, through RGB. Return two clips of the same format."""
    device = devices.choose_device(device)
    is_half = device.type == "cuda" and precision == "fp16"
    clip = vs.core.std.Interleave(eyes)  # the eyes share one instance of the peer, so `num_streams` is the total
    rgb = clip.resize.Bicubic(format=vs.RGBH if is_half else vs.RGBS, matrix_in_s="709")
    if name in VSREALESRGAN_MODULES:
        upscaled = upscale_with_vsrealesrgan(rgb, scale, device_index=device.index, trt=name.endswith("trt"), **options)
    else:
        upscaled = upscale_with_mlrt(rgb, scale, name, device, **options)
    yuv = upscaled.resize.Bicubic(format=clip.format.id, matrix_s="709")
    return [yuv.std.SelectEvery(2, eye) for eye in (0, 1)]


def upscale_with_vsrealesrgan(rgb, scale, **options):
    """Upscale an RGB float clip with the vsrealesrgan package."""
    from vsrealesrgan import realesrgan

    torch.backends.cudnn.benchmark = True
    path = Path(TEMP_DIRECTORY.name, "compact.pth")
    torch.save(Compact(scale).state_dict(), path)
    return realesrgan(rgb, model_path=str(path), trt_cache_dir=TEMP_DIRECTORY.name, **options)


def upscale_with_mlrt(rgb, scale, name, device, num_streams=1, tile=None, bf16=False):
    """Upscale an RGB float clip with vs-mlrt, in tiles of at most `tile` pixels a side, or untiled if it is None."""
    from vsscale import Backend

    if name == "mlrt-ov":
        backend = Backend.OV_CPU(num_streams=num_streams, fp16=False, bf16=bf16)
    elif name == "mlrt-ort":
        backend = Backend.ORT_CPU(num_streams=num_streams, fp16=False)
    else:
        backend = Backend.TRT(num_streams=num_streams, fp16=rgb.format.id == vs.RGBH, device_id=device.index)
    tile_size = get_tile_length(rgb.width, tile), get_tile_length(rgb.height, tile)
    return backend.inference(rgb, export_onnx(scale), (TILE_OVERLAP, TILE_OVERLAP), tile_size)


def get_tile_length(frame_length, max_length):
    """Return the length, including overlap, of the fewest equal tiles up to `max_length` that cover `frame_length`."""
    if max_length is None:
        return frame_length
    inner_length = frame_length - 2 * TILE_OVERLAP
    tile_count = ceil_div(inner_length, max_length - 2 * TILE_OVERLAP)
    return ceil_div(inner_length, tile_count) + 2 * TILE_OVERLAP


def export_onnx(scale):
    """Write `Compact` as an ONNX model of any input size, and return its path."""
    torch.manual_seed(0)  # TensorRT engines are cached by the model's checksum
    path = Path(TEMP_DIRECTORY.name, "compact.onnx")
    torch.onnx.export(
        Compact(scale).eval(),
        (torch.zeros(1, 3, 32, 32),),
        path,
        input_names=["input"],
        dynamic_axes={"input": {2: "height", 3: "width"}},
        dynamo=False,  # the newer exporter needs onnxscript and takes several seconds
    )
    return path
