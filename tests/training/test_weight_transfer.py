"""Initializing a network from one with a different config."""

from dataclasses import replace

import torch

from vs_svsr.training.weight_transfer import transfer_weights


def test_per_scale_module_starts_as_copy_and_affects_only_its_scale(load_fast_model):
    source = load_fast_model()
    network = transfer_weights(source, replace(source.config, apart=(2, 3), blocks_apart=True))
    frames = torch.rand(5, 2, 3, 8, 8).unbind()

    def find_changed_scales():
        return [scale for scale in source.scales if not torch.equal(network(frames, scale), source(frames, scale))]

    assert find_changed_scales() == []
    for parameter in network.own_reconstruction["2"][0].parameters():
        parameter.data.neg_()
    assert find_changed_scales() == [2]
