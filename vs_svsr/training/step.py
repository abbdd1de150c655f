"""One optimization step: the forward and backward pass, the optimizer and the moving average of the weights."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from vs_svsr.networks.base import Network
from vs_svsr.networks.layers import to_channels_last
from vs_svsr.networks.migrations import migrate_weights
from vs_svsr.training.compilation import CudaGraphStep, compile_submodules
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.losses import Objective
from vs_svsr.training.optimizers import CombinedOptimizer
from vs_svsr.training.recipes import Stage

EMA_DECAY = 0.99
MAX_GRADIENT_NORM = 0.3

# The prefixes of the tensors' keys in a stored training state.
NETWORK_PREFIX = "network/"
EMA_PREFIX = "average/"
OPTIMIZER_PREFIX = "optimiser/"


class TrainStep:
    """Trains `network` in place, on `device`, with the hyperparameters of one `stage`."""

    def __init__(self, network: Network, stage: Stage, device: torch.device, *, use_compile: bool = False) -> None:
        self.network = to_channels_last(network.to(device)).train()
        self.stage = stage
        for name, module in network.named_children():
            module.requires_grad_(not stage.is_frozen(name))
        self.optimizer = CombinedOptimizer(network, stage)
        self.ema = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(EMA_DECAY if stage.use_ema else 0))
        self.objective: nn.Module = Objective(network, stage)
        self.forward_backward: Callable[[Batch], Tensor] = self._forward_backward_eagerly
        if use_compile:
            compile_submodules(network)
        if dist.is_initialized():
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)
        elif use_compile and device.type == "cuda":
            self.forward_backward = CudaGraphStep(self._forward_backward_eagerly, network)

    @property
    def ema_model(self) -> Network:
        """The network to validate and save, in evaluation mode. Without `stage.use_ema` it has the last weights."""
        assert isinstance(self.ema.module, Network)
        return self.ema.module.eval()

    def __call__(self, micro_batches: Sequence[Batch], learning_rate: float) -> float:
        """Accumulate the gradients of `micro_batches`, update the weights, and return the mean squared error.

        The update is skipped if the gradient is not finite.
        """
        self.network.zero_grad()
        mse_values = []
        for batch in micro_batches[:-1]:
            with self._defer_gradient_sync():
                mse_values.append(self.forward_backward(batch))
        mse_values.append(self.forward_backward(micro_batches[-1]))

        gradient_norm = nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        if gradient_norm.isfinite():
            self.optimizer.step(learning_rate)
            self.ema.update_parameters(self.network)
        return float(torch.stack(mse_values).mean())

    def _defer_gradient_sync(self) -> AbstractContextManager[None]:
        if isinstance(self.objective, DistributedDataParallel):
            return self.objective.no_sync()
        return nullcontext()

    def _forward_backward_eagerly(self, batch: Batch) -> Tensor:
        loss, mse = self.objective(batch)
        batch_fraction = len(batch.target) / (2 * self.stage.batch_size)
        (loss * batch_fraction).backward()
        assert isinstance(mse, Tensor)
        return mse

    def state_dict(self) -> dict[str, Tensor]:
        """Return the tensors of the network, the moving average and the optimizer, under their stored keys."""
        tensors_by_prefix = {
            NETWORK_PREFIX: self.network.state_dict(),
            EMA_PREFIX: self.ema.state_dict(),
            OPTIMIZER_PREFIX: self.optimizer.state_dict(),
        }
        return {
            prefix + name: tensor for prefix, tensors in tensors_by_prefix.items() for name, tensor in tensors.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore the result of `state_dict`, which an older release may have saved."""

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}

        stored_weights = select_tensors(NETWORK_PREFIX)
        weights = migrate_weights(stored_weights)
        self.network.load_state_dict(weights)
        self.ema.load_state_dict(migrate_weights(select_tensors(EMA_PREFIX)))
        self.optimizer.load_state_dict(
            select_tensors(OPTIMIZER_PREFIX), added_names=weights.keys() - stored_weights.keys()
        )
