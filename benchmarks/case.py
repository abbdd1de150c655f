"""Times one upscaler. Each case runs in its own process, which isolates its startup time and peak memory.

`python case.py CASE_JSON` prints the metrics as JSON, and `vspipe -a case=CASE_JSON case.py` runs the same graph.
CASE_JSON holds the arguments of `build_graph`, and optionally "latency": true or "warmup_pairs": N.
"""

import json
import sys
import time
from pathlib import Path

START_TIME = time.perf_counter()
sys.path.insert(0, str(Path(__file__).parent))

import vapoursynth as vs  # noqa: E402

BUNDLED_UPSCALERS = {
    "fast": ("TransSVSR", "fast"),
    "default": ("TransSVSR", "default"),
    "swinipassr": ("SwiniPASSR", "default"),
}
WARMUP_PAIRS = 8  # enough to fill the largest ring buffer and fault in its memory
TAIL_PAIRS = 2  # excluded, because they have fewer neighbors and so run faster
CUDA_CONTEXT_GB = 0.7


def build_graph(file, upscaler, scale, device, precision=None, peer_options=None, gpu_memory_gb=None):
    """Return the side-by-side video `file`, upscaled by a bundled model or a peer."""
    if gpu_memory_gb:
        import torch

        _, total_bytes = torch.cuda.mem_get_info(device)
        torch.cuda.set_per_process_memory_fraction((gpu_memory_gb - CUDA_CONTEXT_GB) * 1e9 / total_bytes, device)
    eyes = vs.core.svsr.Split(vs.core.bs.VideoSource(file))
    if upscaler in BUNDLED_UPSCALERS:
        filter_name, model = BUNDLED_UPSCALERS[upscaler]
        upscaled = getattr(vs.core.svsr, filter_name)(*eyes, scale, model, device, precision=precision)
    else:
        import peers

        upscaled = peers.upscale_eyes(upscaler, eyes, scale, device, precision, **peer_options or {})
    return vs.core.svsr.Join(*upscaled)


def measure_latency(clip):
    """Return the seconds from this script's start to the first frame, and the seconds for one seek."""
    clip.get_frame(0)
    first_frame_time = time.perf_counter()
    clip.get_frame(len(clip) - 3)
    return {"first frame": first_frame_time - START_TIME, "seek": time.perf_counter() - first_frame_time}


def measure_throughput(clip, warmup_pairs):
    """Return the steady-state pairs per second, and the peak GPU memory if CUDA was used."""
    timestamps = [time.perf_counter() for _ in clip[:-TAIL_PAIRS].frames()]
    metrics = {"pairs/s": (len(timestamps) - warmup_pairs) / (timestamps[-1] - timestamps[warmup_pairs - 1])}

    import torch

    if torch.cuda.is_initialized():
        metrics["GPU GB"] = torch.cuda.max_memory_reserved() / 1e9
    return metrics


if __name__ == "__main__":
    case = json.loads(sys.argv[1])
    is_latency = case.pop("latency", False)
    warmup_pairs = case.pop("warmup_pairs", WARMUP_PAIRS)
    clip = build_graph(**case)
    print(json.dumps(measure_latency(clip) if is_latency else measure_throughput(clip, warmup_pairs)))
elif __name__ == "__vapoursynth__":
    build_graph(**json.loads(globals()["case"])).set_output()
