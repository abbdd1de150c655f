"""Muon for the hidden layers' weights, and Adam for all other parameters."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from vs_svsr.networks.layers import has_bfloat16
from vs_svsr.training.recipes import Stage

MUON_MOMENTUM = 0.95
MUON_WEIGHT_DECAY = 0.02
MUON_MIN_CHANNELS = 8


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices`, (count, rows, columns), with singular values near 1.

    This is the Newton–Schulz iteration with Jordan's coefficients.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    if has_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


def view_as_matrix(weight: Tensor) -> Tensor:
    """Return a view of the channels-last `weight` with one row for each output channel."""
    return weight.movedim(1, -1).view(len(weight), -1)


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw` scaling, batched over all matrices of the same shape.

    On a GPU, updating the matrices one at a time takes longer than the forward and backward pass.
    """

    def __init__(self, matrices: Sequence[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update each matrix that has a gradient."""
        learning_rate = self.param_groups[0]["lr"]
        matrices_by_shape = defaultdict(list)
        for matrix in self.param_groups[0]["params"]:
            if matrix.grad is None:
                continue
            matrices_by_shape[matrix.shape].append(matrix)
            if not self.state[matrix]:
                self.state[matrix] = {"momentum_buffer": torch.zeros_like(matrix)}
        for shape, matrices in matrices_by_shape.items():
            gradients = [matrix.grad for matrix in matrices]
            momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
            nesterov_momenta = torch.stack(gradients).lerp_(torch.stack(momenta), MUON_MOMENTUM)
            updates = orthogonalize_matrices(nesterov_momenta).contiguous()
            torch._foreach_mul_(matrices, 1 - learning_rate * MUON_WEIGHT_DECAY)
            torch._foreach_add_(matrices, updates.unbind(), alpha=-0.2 * learning_rate * max(shape) ** 0.5)


def _is_hidden_weight(name: str, parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= MUON_MIN_CHANNELS and not name.startswith("heads")


class CombinedOptimizer:
    """Adam and, if `stage.use_muon`, Muon. Muon accepts only matrices, so it gets a 2-D view of each weight."""

    def __init__(self, network: nn.Module, stage: Stage) -> None:
        self.muon_views: list[tuple[Tensor, Tensor]] = []
        adam_parameters = {}
        muon_names = []
        for name, parameter in network.named_parameters():
            if stage.use_muon and _is_hidden_weight(name, parameter):
                self.muon_views.append((parameter, view_as_matrix(parameter.detach())))
                muon_names.append(name)
            else:
                adam_parameters[name] = parameter
        adam = torch.optim.Adam(adam_parameters.values(), betas=stage.adam_betas)
        self.optimizers: list[torch.optim.Optimizer] = [adam]
        self.parameter_names = [list(adam_parameters), muon_names]  # by optimizer index
        if self.muon_views:
            self.optimizers.append(Muon([matrix for _, matrix in self.muon_views]))

    def step(self, learning_rate: float) -> None:
        """Update the parameters from their gradients."""
        for weight, matrix in self.muon_views:
            matrix.grad = None if weight.grad is None else weight.grad.movedim(1, -1).reshape(matrix.shape)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state tensors, keyed by `OPTIMIZER_INDEX.PARAMETER_INDEX.NAME`.

        Stored training states use these keys, so they depend on the order in which a network creates its parameters.
        """
        return {
            f"{optimizer_index}.{parameter_index}.{name}": tensor
            for optimizer_index, optimizer in enumerate(self.optimizers)
            for parameter_index, parameter_state in optimizer.state_dict()["state"].items()
            for name, tensor in parameter_state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor], added_names: Collection[str] = ()) -> None:
        """Restore the result of `state_dict`, which was saved before the parameters `added_names` existed."""
        current_indices = [
            [index for index, name in enumerate(names) if name not in added_names] for names in self.parameter_names
        ]
        state_dicts = [optimizer.state_dict() for optimizer in self.optimizers]
        for key, tensor in tensors.items():
            optimizer_index, stored_index, name = key.split(".")
            parameter_states = state_dicts[int(optimizer_index)]["state"]
            parameter_index = current_indices[int(optimizer_index)][int(stored_index)]
            parameter_states.setdefault(parameter_index, {})[name] = tensor
        for optimizer, state_dict in zip(self.optimizers, state_dicts, strict=True):
            optimizer.load_state_dict(state_dict)
