import pytest
import torch

from vs_svsr.engine.backends.cuda.launcher import SOURCE_PATH, KernelConfig, parse_kernel_signatures


def test_arguments_are_matched_by_name(host_launcher):
    image = torch.tensor([[1.0, 2.0, 3.0]])
    flow = torch.tensor([[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]])
    output = torch.empty_like(image)
    host_launcher.launch(
        "warp", KernelConfig(), 3, width=3, height=1, channels=1, flow=flow, input=image, output=output
    )
    assert output.tolist() == [[2, 3, 3]]
    with pytest.raises(TypeError, match="kernel warp takes"):
        host_launcher.launch("warp", KernelConfig(), 3, output=output)


@pytest.mark.parametrize(
    ("feature_dtype", "channels"), [(torch.float16, 64), (torch.bfloat16, 64), (torch.float32, 32)]
)
@pytest.mark.parametrize("sample_dtype", [torch.uint8, torch.uint16, torch.float16, torch.float32])
def test_kernels_compile_with_nvrtc(feature_dtype, channels, sample_dtype):
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    program = nvrtc.createProgram(SOURCE_PATH.read_text("utf-8"), "kernels.cu", [], [])
    instances = [f"{name}<>" for name in parse_kernel_signatures()]
    assert len(instances) == 8
    for instance in instances:
        nvrtc.addNameExpression(program, instance)
    flags = KernelConfig(sample_dtype, feature_dtype, channels).get_compiler_flags()
    nvrtc.compileProgram(program, ["-arch=compute_75", *flags])
    assert nvrtc.getProgramLog(program).strip("\0") == ""
    for instance in instances:
        assert f".entry {nvrtc.getLoweredName(program, instance)}".encode() in nvrtc.getPTX(program)
