import pytest

from vs_svsr.errors import SvsrError
from vs_svsr.networks.checkpoint import PRESETS
from vs_svsr.training.config import TrainingConfig


@pytest.mark.parametrize("value", [True, False])
def test_phased_override_is_accepted_and_false_warns(caplog, value):
    config = TrainingConfig([], preset="fast", network_overrides={"phased": value})
    assert config.build_initial_network().config == PRESETS["fast"]
    assert config.to_json()["network"] == {"phased": value}
    assert ("phased=false has no effect" in caplog.text) == (not value)


def test_phased_override_is_rejected_for_other_networks():
    with pytest.raises(SvsrError, match="unknown name"):
        TrainingConfig([], preset="narrow", network_overrides={"phased": True}).build_initial_network()
