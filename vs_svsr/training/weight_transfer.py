"""Initializing a network from one that has a different config."""

import re

from vs_svsr.networks import checkpoint
from vs_svsr.networks.base import Network
from vs_svsr.networks.config import NetworkConfig


def transfer_weights(source: Network | None, config: NetworkConfig) -> Network:
    """Build a network from `config`, and copy each tensor of `source` that has the same name and shape.

    A per-scale module that `source` lacks, such as `own_attention.2`, is copied from the shared module. All other
    tensors keep their random initialization.
    """
    network = checkpoint.build_network(config)
    if source is None:
        return network
    source_tensors = source.state_dict()
    for name, tensor in network.state_dict().items():
        shared_name = re.sub(r"^own_(\w+)\.\d+", r"\1", name)
        source_tensor = source_tensors.get(name, source_tensors.get(shared_name))
        if source_tensor is not None and source_tensor.shape == tensor.shape:
            tensor.copy_(source_tensor)
    return network
