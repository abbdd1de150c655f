"""IEEE fp32 on CUDA. TF32 keeps 10 mantissa bits, and torch's switches for it are shared with other filters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

CONVOLUTIONS = F.conv2d, F.conv3d
MATRIX_PRODUCTS = F.linear, Tensor.matmul, Tensor.__matmul__, torch.matmul, torch.linalg.vecdot


class StrictFp32(TorchFunctionMode):
    """Within this context, the calling thread's convolutions and matrix products do not use TF32."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function in CONVOLUTIONS:
            return _convolve_without_tf32(*args, **kwargs)
        # cuBLAS has no switch for one call. TF32 is off there unless another filter has turned it on.
        if function in MATRIX_PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
            return function(*(None if x is None else x.double() for x in args), **kwargs).to(args[0].dtype)
        return function(*args, **kwargs)


def _convolve_without_tf32(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    return torch._convolution(
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        transposed=False,
        output_padding=[0] * len(stride),
        groups=groups,
        benchmark=False,
        deterministic=False,
        cudnn_enabled=True,
        allow_tf32=False,
    )
