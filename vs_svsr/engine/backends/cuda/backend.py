"""The CUDA backend: pinned staging buffers, cuDNN's fused convolutions, CUDA graphs for flow, and CuPy kernels."""

import importlib.util
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.engine.backends.base import Backend, HostPlanes
from vs_svsr.engine.backends.cuda import kernels
from vs_svsr.engine.backends.cuda.graphs import GraphedFlowEstimator
from vs_svsr.engine.backends.cuda.launcher import CupyLauncher, KernelLauncher
from vs_svsr.engine.backends.cuda.strict_fp32 import StrictFp32
from vs_svsr.engine.color import Strip
from vs_svsr.engine.frame import ColorFormat
from vs_svsr.geometry import round_up
from vs_svsr.networks.attention import Attention
from vs_svsr.networks.flow import FlowEstimator
from vs_svsr.networks.layers import ConvAct, make_channels_last

NO_CUPY_MESSAGE = 'CuPy is not installed, so the GPU runs slower than it could; install "vs-svsr[cuda13]".'

log = logging.getLogger("vs_svsr")


def has_cupy() -> bool:
    """Return whether CuPy is installed, without importing it."""
    return importlib.util.find_spec("cupy") is not None


def _pad_channels(x: Tensor) -> Tensor:
    """Return `x`, (n, c, h, w), channels-last and zero-padded to a multiple of 8 channels, as tensor cores require."""
    padding = round_up(x.shape[1], 8) - x.shape[1]
    return make_channels_last(F.pad(x, (0, 0, 0, 0, 0, padding)) if padding else x)


class FusedConv(nn.Module):
    """Replaces a `conv` that has a ReLU with one cuDNN call."""

    def __init__(self, conv: ConvAct) -> None:
        super().__init__()
        self.weight = _pad_channels(conv.weight)
        self.bias = conv.bias
        self.stride = conv.stride
        self.padding = [int(side) for side in conv.padding]

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """Convolve `x`, (n, in_channels, h, w), add `skip`, and apply the ReLU. The result is channels-last."""
        x = _pad_channels(x.to(self.weight.dtype))
        if skip is None:
            return torch.cudnn_convolution_relu(
                x, self.weight, bias=self.bias, stride=self.stride, padding=self.padding, dilation=(1, 1), groups=1
            )
        return torch.cudnn_convolution_add_relu(
            x,
            self.weight,
            make_channels_last(skip),
            alpha=1,
            bias=self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=(1, 1),
            groups=1,
        )


class CudaBackend(Backend):
    """Computes on one stream, and downloads on another. Without CuPy, torch operators replace the kernels."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.compute_stream = torch.cuda.Stream(device)
        self.download_stream = torch.cuda.Stream(device)
        self.launcher: KernelLauncher | None = CupyLauncher() if has_cupy() else None
        if self.launcher is None:
            log.warning(NO_CUPY_MESSAGE)

    def use_stream(self) -> AbstractContextManager[object]:
        """Return a context in which operators run on the compute stream."""
        return torch.cuda.stream(self.compute_stream)

    def enforce_precision(self, dtype: torch.dtype) -> AbstractContextManager[object]:
        """Return a context that disables TF32 if `dtype` is fp32."""
        return StrictFp32() if dtype == torch.float32 else nullcontext()

    def optimize_module(self, module: nn.Module, dtype: torch.dtype) -> nn.Module:
        """Replace convolutions, attention, layer norms and the flow estimator with fused or graphed versions."""
        # The fused convolution has no argument that disables TF32, so fp32 cannot use it.
        if isinstance(module, ConvAct) and module.relu and dtype == torch.float16:
            return FusedConv(module)
        if self.launcher is not None:
            if isinstance(module, Attention):
                return kernels.KernelAttention(
                    self.launcher,
                    refine=self.optimize_module(module.refine, dtype),
                    join=self.optimize_module(module.merge_output_convolutions(), dtype),
                )
            # A subclass, such as `ChannelNorm`, may normalize a dimension other than the last.
            if type(module) is nn.LayerNorm and kernels.KernelLayerNorm.is_supported(module):
                return kernels.KernelLayerNorm(self.launcher, module)
        super().optimize_module(module, dtype)
        if isinstance(module, FlowEstimator):
            if self.launcher is not None:
                module = kernels.KernelFlowEstimator(self.launcher, module.step, dtype)
            return GraphedFlowEstimator(module)
        return module

    def upload_planes(self, planes: HostPlanes) -> list[Tensor]:
        """Start to copy `planes` to the device, through pinned staging buffers."""
        # VapourSynth frees its planes without notice, so they are never registered with CUDA. torch reuses a pinned
        # buffer only after its copy has finished.
        buffers = [
            torch.empty(plane.shape, dtype=getattr(torch, plane.dtype.name), pin_memory=True) for plane in planes
        ]
        for buffer, plane in zip(buffers, planes, strict=True):
            np.copyto(buffer.numpy(), plane)
        return [buffer.to(self.device, non_blocking=True) for buffer in buffers]

    def convert_to_rgb(self, planes: Sequence[Tensor], color_format: ColorFormat, rgb: Tensor) -> None:
        """Convert the uploaded `planes` into the fp32 tensor `rgb`, (3, h, w), with one kernel."""
        if self.launcher is None:
            super().convert_to_rgb(planes, color_format, rgb)
        else:
            kernels.convert_to_rgb(self.launcher, planes, color_format, rgb)

    def write_output_strip(self, strip: Strip, color_format: ColorFormat, planes: Sequence[Tensor]) -> None:
        """Write `strip` to the output `planes`, with two kernels per plane."""
        if self.launcher is None:
            super().write_output_strip(strip, color_format, planes)
        else:
            kernels.write_output_strip(self.launcher, strip, color_format, planes)

    def start_download(self, planes: Sequence[Tensor], targets: HostPlanes) -> Callable[[], None]:
        """Start to copy `planes` to pinned memory. The returned function waits, and then copies them to `targets`."""
        self.download_stream.wait_stream(self.compute_stream)
        with torch.cuda.stream(self.download_stream):
            buffers = [plane.to("cpu", non_blocking=True) for plane in planes]
            for plane in planes:
                plane.record_stream(self.download_stream)
            download_event = self.download_stream.record_event()

        def wait_for_download() -> None:
            download_event.synchronize()
            for buffer, target in zip(buffers, targets, strict=True):
                np.copyto(target, buffer.numpy())

        return wait_for_download
