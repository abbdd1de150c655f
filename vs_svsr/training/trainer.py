"""The training loop: it runs a recipe's stages until the budget is used, and saves periodically so it can resume."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.random import Generator
from torch import Tensor
from tqdm import tqdm

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.networks import checkpoint
from vs_svsr.networks.base import Network
from vs_svsr.networks.layers import to_channels_last
from vs_svsr.networks.swinipassr import SwiniPASSRConfig
from vs_svsr.training.config import Budget, RuntimeOptions, TrainingConfig
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.batch_generator import BatchGenerator
from vs_svsr.training.data.degradation_dataset import DegradationDataset
from vs_svsr.training.data.sample import SampleSource
from vs_svsr.training.data.sample_cache import PrefetchingSampleCache, SampleCache
from vs_svsr.training.data.synthetic_scenes import SyntheticSceneSource
from vs_svsr.training.data.training_data import TrainingData
from vs_svsr.training.recipes import Stage
from vs_svsr.training.report import write_history, write_sample_grid
from vs_svsr.training.state import HistoryRow, TrainerState
from vs_svsr.training.step import TrainStep
from vs_svsr.training.validation import build_validation_batches, validate_network
from vs_svsr.training.weight_transfer import transfer_weights

MAX_CPU_MICRO_BATCH_PIXELS = 6400  # per eye, so that the activations of one pass fit in the CPU cache
PROGRESS_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def get_micro_batch_sizes(stage: Stage, device: torch.device) -> list[int]:
    """Split `stage.batch_size` into the pair counts of a step's forward passes. A GPU takes it in one pass."""
    if device.type != "cpu":
        return [stage.batch_size]
    max_size = max(MAX_CPU_MICRO_BATCH_PIXELS // stage.patch_size.pixel_count, 1)
    return [min(max_size, stage.batch_size - offset) for offset in range(0, stage.batch_size, max_size)]


class Trainer:
    """A run in `output_directory`, which resumes if that has a training state.

    The constructor writes nothing. It raises `SvsrError` if `config` is invalid or differs from the stored one.
    """

    def __init__(
        self,
        config: TrainingConfig,
        budget: Budget,
        data: TrainingData,
        output_directory: Path,
        runtime: RuntimeOptions,
    ) -> None:
        self.config = config
        self.budget = budget
        self.runtime = runtime
        self.device = runtime.device
        self.output_directory = output_directory
        self.model_path = output_directory / "model.safetensors"
        self.state_path = output_directory / "state.safetensors"
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.stages = config.build_stages()
        self.state, self.tensors_to_restore = self._load_or_create_state()
        # A resumed run takes its architecture from its own model: a preset or a bundled model may have changed.
        if self.model_path.exists():
            self.network = checkpoint.load_checkpoint(self.model_path)
        else:
            self.network = config.build_initial_network()
        self.teacher: Network | None = None
        if config.teacher_checkpoint is not None:
            self.teacher = checkpoint.load_checkpoint(config.teacher_checkpoint)
        self._check_frozen_modules()
        max_patch_size = Size(
            max(stage.patch_size.width for stage in self.stages), max(stage.patch_size.height for stage in self.stages)
        )
        self.training_sources, self.validation_sources = data.build_sources(
            max_patch_size, max(self.network.scales), is_restoration=self.stages[0].is_restoration
        )

    def train(self) -> TrainerState:
        """Run the remaining stages, and return the final state."""
        state = self.state
        with tqdm(
            total=1.0,
            initial=min(self.budget.get_fraction_used(state), 1),
            bar_format=PROGRESS_BAR_FORMAT,
            smoothing=0,
            disable=self.rank > 0,
        ) as progress_bar:
            for stage_index in range(state.stage_index, len(self.stages)):
                if not self.tensors_to_restore:
                    state.stage_index = stage_index
                    state.stage_start_step = state.step
                stage = self.stages[stage_index]
                with self._open_batch_generator(stage) as batch_generator:
                    self._train_stage(stage, batch_generator, progress_bar)
        return state

    def _load_or_create_state(self) -> tuple[TrainerState, dict[str, Tensor]]:
        requested_config = self.config.to_json()
        if not self.state_path.exists():
            if self.model_path.exists():
                raise SvsrError(f"{self.model_path} exists with no training state to resume; choose another --output.")
            return TrainerState(requested_config), {}
        state, tensors = TrainerState.load(self.state_path)
        changed_keys = [key for key, value in requested_config.items() if state.stored_config.get(key) != value]
        if changed_keys:
            raise SvsrError(
                f"{self.output_directory} contains a run with different settings ({', '.join(changed_keys)}); "
                "repeat its command to resume it, or choose another --output."
            )
        return state, tensors

    def _check_frozen_modules(self) -> None:
        """Raise `SvsrError` if a frozen module does not exist, or if no module is left to train."""
        stage = self.stages[0]
        module_names = [name for name, module in self.network.named_children() if list(module.parameters())]
        has_unknown_name = any(name not in module_names for name in stage.frozen_modules)
        if has_unknown_name or all(stage.is_frozen(name) for name in module_names):
            raise SvsrError(
                f"--freeze {', '.join(sorted(set(stage.frozen_modules)))} is invalid; "
                f"choose from {', '.join(module_names)}, and leave at least one module trainable."
            )

    def _build_dataset(self, source: SampleSource, stage: Stage) -> DegradationDataset:
        return DegradationDataset(source, stage, 2 * self.network.radius + 1, self.network.scales)

    def _build_cache(self, dataset: DegradationDataset, rng: Generator) -> SampleCache:
        # Video decoders cannot be sent to another process, so only synthetic scenes are prefetched.
        if self.runtime.worker_count and isinstance(dataset.source, SyntheticSceneSource):
            return PrefetchingSampleCache(
                dataset,
                rng,
                self.teacher,
                device=self.device,
                worker_count=self.runtime.worker_count,
                memory_budget_bytes=self.runtime.cache_budget_bytes,
            )
        return SampleCache(dataset, rng, self.teacher)

    @contextmanager
    def _open_batch_generator(self, stage: Stage) -> Iterator[BatchGenerator]:
        """Yield a generator of training batches for `stage`, and close its caches on exit."""
        rng = np.random.default_rng([self.config.seed, self.rank, self.state.step])
        if self.teacher is not None:
            self.teacher = to_channels_last(self.teacher.to(self.device))
        with ExitStack() as stack:
            caches = []
            for source in self.training_sources:
                cache = self._build_cache(self._build_dataset(source, stage), rng)
                caches.append(stack.enter_context(closing(cache)))
            yield BatchGenerator(caches, rng)

    def _build_train_step(self, stage: Stage) -> TrainStep:
        """Add or remove biPAM if `stage` requires it, and restore the stored tensors if the run is resuming."""
        if isinstance(self.network.config, SwiniPASSRConfig) and len(self.stages) > 1:
            stage_config = replace(self.network.config, stereo=not stage.is_single_image)
            self.network = transfer_weights(self.network, stage_config)
        train_step = TrainStep(self.network, stage, self.device, use_compile=self.runtime.use_compile)
        if self.tensors_to_restore:
            train_step.load_state_dict(self.tensors_to_restore)
            self.tensors_to_restore = {}
        return train_step

    def _get_stage_fraction(self) -> float:
        """Return the completed fraction of the current stage. It is outside 0..1 if the budget has changed."""
        return self.budget.get_fraction_used(self.state) * len(self.stages) - self.state.stage_index

    def _train_stage(self, stage: Stage, batch_generator: BatchGenerator, progress_bar: tqdm[Any]) -> None:
        state = self.state
        train_step = self._build_train_step(stage)
        validation_datasets = [self._build_dataset(source, stage) for source in self.validation_sources]
        with self.device:
            validation_batches = build_validation_batches(validation_datasets)
        micro_batch_sizes = get_micro_batch_sizes(stage, self.device)

        mse_values: list[float] = []  # of the steps since the last save
        last_save_seconds = state.seconds
        while (progress_fraction := self._get_stage_fraction()) < 1 - 1e-9:
            start_time = time.monotonic()
            with self.device:
                micro_batches = [batch_generator.generate_batch(size) for size in micro_batch_sizes]
            learning_rate = stage.compute_learning_rate(state.step - state.stage_start_step, progress_fraction)
            mse_values.append(train_step(micro_batches, learning_rate))
            state.step += 1
            # Every process must reach a time limit at the same step.
            state.seconds += self._all_reduce_max(time.monotonic() - start_time)
            progress_bar.update(min(self.budget.get_fraction_used(state), 1) - progress_bar.n)
            if state.seconds - last_save_seconds >= self.runtime.save_interval_seconds:
                self._validate_and_save(train_step, validation_batches, mse_values, progress_bar)
                mse_values = []
                last_save_seconds = state.seconds
        if mse_values or not self.model_path.exists():
            self._validate_and_save(train_step, validation_batches, mse_values, progress_bar)
        self.network = train_step.ema_model

    def _all_reduce_max(self, value: float) -> float:
        """Return the maximum of `value` over all processes."""
        if not dist.is_initialized():
            return value
        tensor = torch.tensor(value, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return float(tensor)

    def _validate_and_save(
        self, train_step: TrainStep, validation_batches: list[Batch], mse_values: list[float], progress_bar: tqdm[Any]
    ) -> None:
        """On rank 0, add a history row if there are `mse_values`, and write the model, the state and the reports."""
        if self.rank > 0:
            return
        state = self.state
        if mse_values:
            result = validate_network(train_step.ema_model, validation_batches)
            write_sample_grid(result.sample_grid, self.output_directory)
            rms_error = 255 * fmean(mse_values) ** 0.5
            state.history.append(
                HistoryRow(step=state.step, error=rms_error, validation=result.psnr, bicubic=result.bicubic_psnr)
            )
            progress_bar.set_postfix_str(f"step {state.step}: {result.psnr:.2f} dB, bicubic {result.bicubic_psnr:.2f}")
        # A model without a state is treated as a finished model and blocks resuming, so a state must exist first.
        if not self.state_path.exists():
            state.save(train_step.state_dict(), self.state_path)
        checkpoint.save_checkpoint(train_step.ema_model, self.model_path)
        state.save(train_step.state_dict(), self.state_path)
        write_history(state.history, self.output_directory)
