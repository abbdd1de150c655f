import pytest

from vs_svsr.jobs import estimate
from vs_svsr.jobs.estimate import Measurement, describe_estimate
from vs_svsr.jobs.options import JobOptions
from vs_svsr.jobs.plan import make_plan
from vs_svsr.media.input.discovery import resolve_input
from vs_svsr.media.output.encoders import ENCODERS, Encoder


@pytest.mark.parametrize(
    ("device", "encoder_seconds", "expected"),
    [
        ("cpu", 0.5, "About 0:02:30 for 100 pairs on cpu, limited by the network,"),
        ("cuda", 0.5, "About 0:01:40 for 100 pairs on cuda, limited by the network,"),
        ("cuda", 2, "About 0:03:20 for 100 pairs on cuda, limited by x264 (--encoder working works here"),
    ],
)
def test_estimate_names_the_limit_and_a_working_hardware_encoder(
    input_video, monkeypatch, device, encoder_seconds, expected
):
    plan = make_plan(resolve_input(input_video, None), JobOptions(), ".mkv")
    # Neither is a library encoder, so both get NV12, which only rawvideo accepts.
    encoders = {"failing": Encoder("mpeg4"), "working": Encoder("rawvideo")}
    monkeypatch.setattr(estimate, "ENCODERS", encoders)
    for name, encoder in encoders.items():
        monkeypatch.setitem(ENCODERS, name, encoder)
    measurement = Measurement(eyes=None, network_seconds=1, encoder_seconds=encoder_seconds)
    assert describe_estimate(plan, [measurement], 100, device).startswith(expected)
