"""The steps that kernels.cu implements. Each is tested against the torch code that it replaces."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vs_svsr.engine import color
from vs_svsr.engine.backends.cuda.launcher import KernelArgument, KernelConfig, KernelLauncher, KernelView
from vs_svsr.engine.frame import ColorFormat
from vs_svsr.engine.resampling import HORIZONTAL, VERTICAL, get_chroma_upsampling_taps
from vs_svsr.networks.attention import AGGREGATED_CELL_COUNT, CELL_COUNT, HEAD_COUNT, VIEW_COUNT, View, Views
from vs_svsr.networks.flow import FLOW_INPUT_CHANNELS, FlowEstimator
from vs_svsr.networks.layers import flatten_spatial, unflatten_spatial


def convert_to_rgb(launcher: KernelLauncher, planes: Sequence[Tensor], color_format: ColorFormat, rgb: Tensor) -> None:
    """Convert one or three contiguous `planes` into the fp32 tensor `rgb`, (3, h, w)."""
    height, width = planes[0].shape
    plane0, plane1, plane2 = planes if len(planes) == 3 else [planes[0]] * 3
    launcher.launch(
        "convert_to_rgb",
        KernelConfig(sample_dtype=plane0.dtype),
        height * width,
        rgb=rgb,
        plane0=plane0,
        plane1=plane1,
        plane2=plane2,
        plane_count=len(planes),
        width=width,
        chroma_width=plane1.shape[1],
        max_magnitude=color.MAX_SAMPLE_VALUE if color_format.bits is None else math.inf,
        matrix=color.get_matrix_to_rgb(color_format, rgb.device),
        vertical=get_chroma_upsampling_taps(height, color_format, VERTICAL, rgb.device),
        horizontal=get_chroma_upsampling_taps(width, color_format, HORIZONTAL, rgb.device),
    )


def write_output_strip(
    launcher: KernelLauncher, strip: color.Strip, color_format: ColorFormat, planes: Sequence[Tensor]
) -> None:
    """Convert `strip` to `color_format`, and write it to the contiguous output `planes`, in two passes per plane."""
    config = KernelConfig(sample_dtype=planes[0].dtype, feature_dtype=strip.residual.dtype, scale=strip.scale)
    height, width = strip.gain.shape
    gain = strip.gain[strip.residual_top :]
    for plane in color.iter_plane_strips(strip, color_format, planes):
        row_count, output_width = plane.output.shape
        base = gain.new_empty(row_count, width)
        hr_residual = gain.new_empty(row_count, width * strip.scale)
        launcher.launch(
            "resample_vertical",
            config,
            base.numel(),
            base=base,
            hr_residual=hr_residual,
            matrix_row=plane.matrix_row,
            rgb=strip.rgb,
            height=height,
            width=width,
            residual=strip.residual,
            gain=gain,
            base_taps=plane.vertical_taps.base,
            residual_taps=plane.vertical_taps.residual,
        )
        launcher.launch(
            "write_output_rows",
            config,
            plane.output.numel(),
            output=plane.output,
            output_width=output_width,
            output_top=plane.top,
            max_value=0.0 if color_format.bits is None else 2.0**color_format.bits - 1,
            bayer_matrix=color.get_bayer_matrix(gain.device),
            base=base,
            hr_residual=hr_residual,
            width=width,
            base_taps=plane.horizontal_taps.base,
            residual_taps=plane.horizontal_taps.residual,
        )


class KernelLayerNorm(nn.Module):
    """Replaces a `norm` over few channels."""

    def __init__(self, launcher: KernelLauncher, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.launcher = launcher
        self.weight = norm.weight
        self.bias = norm.bias
        self.epsilon = norm.eps

    @staticmethod
    def is_supported(norm: nn.LayerNorm) -> bool:
        """Return whether the channels fit in a thread's registers and are a multiple of 16, as kernels.cu requires."""
        return len(norm.weight) in (16, 32, 48, 64)

    def forward(self, x: Tensor) -> Tensor:
        """Normalize `x`, (..., c), over its last dimension."""
        channels = x.shape[-1]
        output = x.new_empty(x.shape)
        self.launcher.launch(
            "layer_norm",
            KernelConfig(feature_dtype=x.dtype, channels=channels),
            x.numel() // channels,
            output=output,
            input=x.contiguous(),
            weight=self.weight,
            bias=self.bias,
            epsilon=self.epsilon,
        )
        return output


class KernelFlowEstimator(FlowEstimator):
    """A `FlowEstimator` with two kernels in place of about thirty operators per level. `dtype` is that of `step`."""

    def __init__(self, launcher: KernelLauncher, step: nn.Sequential, dtype: torch.dtype) -> None:
        super().__init__(step)
        self.launcher = launcher
        self.kernel_config = KernelConfig(feature_dtype=dtype)

    def warp(self, x: Tensor, flow: Tensor) -> Tensor:
        """Warp the fp32 tensor `x`, (n, c, h, w), by `flow`, (n, 2, h, w)."""
        batch_size, channels, height, width = x.shape
        output = x.new_empty(x.shape)
        self.launcher.launch(
            "warp",
            self.kernel_config,
            batch_size * height * width,
            output=output,
            input=x.contiguous(),
            flow=flow.contiguous(),
            channels=channels,
            height=height,
            width=width,
        )
        return output

    def build_flow_input(self, center: Tensor, warped: Tensor, flow: Tensor) -> Tensor:
        """Return the input of `step`, (n, 8, h, w), in its dtype, from two luma levels, (n, 1, h, w), and `flow`."""
        output = center.new_empty(center.numel(), FLOW_INPUT_CHANNELS, dtype=self.kernel_config.feature_dtype)
        self.launcher.launch(
            "build_flow_input",
            self.kernel_config,
            center.numel(),
            output=output,
            center=center.contiguous(),
            warped=warped.contiguous(),
            flow=flow.contiguous(),
            height=center.shape[2],
            width=center.shape[3],
        )
        return unflatten_spatial(output, center)


def _convert_view(view: View | None, placeholder: Tensor) -> KernelView:
    if view is None:  # the kernels read no pointer of a view that has no rows
        return KernelView(placeholder, placeholder, features_top=0, features_height=0, swap_eyes=False)
    features, features_top = view.get_source_features()
    return KernelView(
        flow=view.flow.contiguous(),
        features=flatten_spatial(features).contiguous(),
        features_top=features_top,
        features_height=features.shape[2],
        swap_eyes=view.swap_eyes,
    )


class KernelAttention(nn.Module):
    """Replaces `Attention` with two kernels, its `refine`, and its merged output convolution, `join`."""

    def __init__(self, launcher: KernelLauncher, refine: nn.Module, join: nn.Module) -> None:
        super().__init__()
        self.launcher = launcher
        self.refine = refine
        self.join = join

    def forward(self, center: Tensor, views: Views) -> Tensor:
        """Fuse `views` into the features `center`, (n, c, rows, w). The result has the same shape."""
        _, channels, row_count, width = center.shape
        center_features = flatten_spatial(center).contiguous()
        pixel_count = len(center_features)
        config = KernelConfig(feature_dtype=center.dtype, channels=channels)
        item_count = pixel_count * HEAD_COUNT
        inputs: dict[str, KernelArgument] = {
            "center": center_features,
            "top": next((view.top for view in views if view is not None), 0),
            "row_count": row_count,
            "width": width,
            "views": [_convert_view(view, placeholder=center_features) for view in views],
        }

        log_norms = center.new_empty(pixel_count, (VIEW_COUNT + 1) * HEAD_COUNT)
        aggregated = center.new_empty(pixel_count, AGGREGATED_CELL_COUNT * channels // CELL_COUNT)
        self.launcher.launch("compute_residual_norms", config, item_count, log_norms=log_norms, **inputs)
        logits = flatten_spatial(self.refine(unflatten_spatial(log_norms, center))).contiguous()
        self.launcher.launch("aggregate_views", config, item_count, aggregated=aggregated, logits=logits, **inputs)
        y: Tensor = self.join(unflatten_spatial(aggregated, center))
        return y
