"""Converts what older releases stored to the current form, so that the networks need no code for their history."""

from typing import Any

from torch import Tensor

# For each field, the value that describes a network which was saved before the field existed.
ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "trans-svsr-streaming": {
        "chained": False,  # format 2
        "apart": [],  # format 2
        "blocks_apart": False,  # format 4
    },
    "swinipassr": {"wary": False},  # format 4
}
# Fields that the configs no longer have. They are still written, with these values, for other readers of format 4.
RETIRED_FIELDS: dict[str, dict[str, Any]] = {"trans-svsr-streaming": {"phased": True}}


def migrate_config(network_name: str, stored_config: dict[str, Any]) -> dict[str, Any]:
    """Return the current config fields for the `stored_config` of a checkpoint of any format version."""
    fields = ADDED_FIELDS.get(network_name, {}) | stored_config
    return {name: value for name, value in fields.items() if name not in RETIRED_FIELDS.get(network_name, {})}


def migrate_weights(stored_weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the `state_dict` of the current network that gives the same output as `stored_weights`.

    An attention module that was saved without `phased` gets a `quadrature` convolution of zeros.
    """
    weights = dict(stored_weights)
    for name, join_bias in stored_weights.items():
        if name.endswith(".join.bias"):
            attention_name = name.removesuffix(".join.bias")
            channels = join_bias.numel()
            zero = join_bias.new_zeros(())  # expanded, so that a corrupt shape allocates nothing
            weights.setdefault(f"{attention_name}.quadrature.weight", zero.expand(channels, channels // 2, 3, 3))
            weights.setdefault(f"{attention_name}.quadrature.bias", zero.expand(channels))
    return weights
