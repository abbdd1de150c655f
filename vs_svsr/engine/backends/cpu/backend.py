"""The CPU backend: fused convolutions, Numba kernels, and output that is written directly into the target frame."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from vs_svsr.engine import color
from vs_svsr.engine.backends.base import Backend, HostPlanes
from vs_svsr.engine.backends.cpu import color as cpu_color
from vs_svsr.engine.backends.cpu.attention import FusedAttention
from vs_svsr.engine.backends.cpu.jit import SUPPORTED_DTYPES
from vs_svsr.engine.backends.cpu.winograd import WinogradConv
from vs_svsr.engine.frame import ColorFormat
from vs_svsr.networks.attention import Attention
from vs_svsr.networks.layers import ConvAct, has_bfloat16, make_channels_last

MAX_WORKER_COUNT = 4


class PackedConv(nn.Module):
    """Replaces `conv` with one oneDNN call on packed weights, through the operators that torch.compile emits."""

    def __init__(self, conv: ConvAct) -> None:
        super().__init__()
        self.conv_options = {"padding": conv.padding, "stride": conv.stride, "dilation": (1, 1), "groups": 1}
        typical_shape = [2, conv.in_channels, 64, 512]
        self.packed_weight = torch.ops.mkldnn._reorder_convolution_weight(
            conv.weight, **self.conv_options, input_size=typical_shape
        )
        self.bias = conv.bias
        self.relu = conv.relu

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """Convolve `x`, (n, in_channels, h, w), add `skip`, and apply any ReLU. The result is channels-last."""
        convolve = torch.ops.mkldnn._convolution_pointwise
        x = make_channels_last(x.to(self.packed_weight.dtype, memory_format=torch.channels_last))
        if skip is None:
            activation = "relu" if self.relu else "none"
            y: Tensor = convolve(
                x, self.packed_weight, self.bias, **self.conv_options, attr=activation, scalars=[], algorithm=""
            )
        else:
            y = convolve.binary(
                x,
                make_channels_last(skip),
                self.packed_weight,
                self.bias,
                **self.conv_options,
                binary_attr="add",
                alpha=None,
                unary_attr="relu" if self.relu else None,
                unary_scalars=[],
                unary_algorithm=None,
            )
        return y


def _limit_openmp_threads(thread_count: int) -> None:
    """Limit OpenMP for the calling thread only. `torch.set_num_threads` would affect the whole process."""
    torch.get_num_threads()  # torch initializes a thread's limit on first use, which would overwrite this one
    threadpool_limits(thread_count, "openmp")


class CpuBackend(Backend):
    """Divides torch's threads among up to four pairs, since most steps are too short to parallelize well."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        thread_count = torch.get_num_threads()
        self.worker_count = max(count for count in range(1, MAX_WORKER_COUNT + 1) if thread_count % count == 0)
        self.parallel_executor = ThreadPoolExecutor(
            self.worker_count,
            "svsr-worker",
            initializer=_limit_openmp_threads,
            initargs=(thread_count // self.worker_count,),
        )
        self.conv_executor = ThreadPoolExecutor(thread_count, "svsr-conv")

    def optimize_module(self, module: nn.Module, dtype: torch.dtype) -> nn.Module:
        """Replace convolutions and attention with fused versions, in the dtypes that those support."""
        if isinstance(module, ConvAct):
            if dtype == torch.float32 and WinogradConv.is_supported(module):
                return WinogradConv(module, self.conv_executor)
            is_native = dtype == torch.float32 or (dtype == torch.bfloat16 and has_bfloat16(self.device))
            if is_native and torch.backends.mkldnn.is_available():
                return PackedConv(module)
        if isinstance(module, Attention) and dtype in SUPPORTED_DTYPES:
            return FusedAttention(
                refine=self.optimize_module(module.refine, dtype),
                join=self.optimize_module(module.merge_output_convolutions(), dtype),
            )
        return super().optimize_module(module, dtype)

    def allocate_output_planes(self, targets: HostPlanes) -> list[Tensor]:
        """Return tensors that share the memory of `targets`."""
        return [torch.from_numpy(target) for target in targets]

    def write_output_strip(self, strip: color.Strip, color_format: ColorFormat, planes: Sequence[Tensor]) -> None:
        """Write `strip` to the output `planes`, with Numba kernels for pixel shuffle and quantization."""
        shuffle = cpu_color.shuffle_residual if strip.residual.dtype in SUPPORTED_DTYPES else color.shuffle_residual
        color.write_output_strip(strip, color_format, planes, shuffle, cpu_color.quantize_rows)

    def start_download(self, planes: Sequence[Tensor], targets: HostPlanes) -> Callable[[], None]:
        """Copy nothing, since `planes` share the memory of `targets`."""
        return lambda: None
