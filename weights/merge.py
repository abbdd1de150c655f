"""The last step of the `default` model's recipe: python merge.py OUTPUT START RUN [RUN ...]

Each RUN is a checkpoint that was fine-tuned from START on a subset of its scales. OUTPUT gets the mean of their
weights, and START's weights for the other scales.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from vs_svsr.networks import checkpoint
from vs_svsr.networks.base import Network
from vs_svsr.networks.streaming import StreamingConfig
from vs_svsr.training.weight_transfer import transfer_weights


def merge_networks(start_network: Network, *trained_networks: Network) -> Network:
    """Return `start_network` with each tensor that `trained_networks` have replaced by their mean."""
    assert isinstance(start_network.config, StreamingConfig)
    network = transfer_weights(start_network, replace(start_network.config, blocks_apart=True))
    trained_state_dicts = [trained_network.state_dict() for trained_network in trained_networks]
    for name, tensor in network.state_dict().items():
        if name in trained_state_dicts[0]:
            tensor.copy_(torch.stack([state_dict[name] for state_dict in trained_state_dicts]).mean(0))
    return network


if __name__ == "__main__":
    output_path, *input_paths = map(Path, sys.argv[1:])
    checkpoint.save_checkpoint(merge_networks(*map(checkpoint.load_checkpoint, input_paths)), output_path)
