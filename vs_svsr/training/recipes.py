"""Training recipes: the default, restoration, and each paper's. A recipe's stages get equal fractions of the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from vs_svsr.geometry import Size


def compute_linear_decay(progress_fraction: float) -> float:
    """Return a learning rate factor that stays at 1 briefly, then falls linearly to 0 at a `progress_fraction` of 1."""
    return min(1, 1.1 * (1 - progress_fraction))


def compute_step_decay(milestones: Sequence[float], progress_fraction: float) -> float:
    """Return a learning rate factor that halves each time `progress_fraction` reaches one of `milestones`."""
    reached_milestones = [milestone for milestone in milestones if progress_fraction >= milestone]
    return 0.5 ** len(reached_milestones)


@dataclass(frozen=True)
class Stage:
    """The hyperparameters of one stage. The defaults are the `svsr` recipe."""

    patch_size: Size = Size(64, 48)  # noqa: RUF009
    """The size of the low-resolution frames."""
    batch_size: int = 8
    """Stereo pairs per step, on each process."""
    learning_rate: float = 1e-3
    """The peak value, before warmup and `schedule`."""
    schedule: Callable[[float], float] = compute_linear_decay
    """Maps the completed fraction of the stage to a factor on `learning_rate`."""
    warmup_steps: int = 50
    use_muon: bool = True
    adam_betas: tuple[float, float] = (0.9, 0.99)
    use_ema: bool = True
    """Save an exponential moving average of the weights, rather than the last weights."""
    use_random_degradations: bool = True
    """Use random downscaling kernels, x264, missing neighbors and mismatched eyes, rather than only bicubic."""
    is_restoration: bool = False
    """Add blur, noise and heavy compression to the input alone, so that the network learns to remove them."""
    use_flips: bool = True
    """Flip batches horizontally, vertically and in time."""
    shuffle_channels: bool = False
    is_single_image: bool = False
    """Train without biPAM, and transpose half of the batches."""
    frozen_modules: Sequence[str] = ()
    """The names of the network's top-level modules that are not updated."""
    pixel_loss: Literal["psnr", "restoration", "l1"] = "psnr"
    flow_loss_weight: float = 1.0
    """The weight of direct supervision of flow and parallax, on samples that have ground truth for them."""
    photometric_loss_weight: float = 0.0
    """A value of 0 also disables the next three losses."""
    cycle_loss_weight: float = 0.0
    smoothness_loss_weight: float = 0.0
    consistency_loss_weight: float = 0.0

    def is_frozen(self, module_name: str) -> bool:
        """Return whether a top-level module is frozen. Freezing a module also freezes its per-scale copies."""
        return module_name in self.frozen_modules or module_name.removeprefix("own_") in self.frozen_modules

    def compute_learning_rate(self, stage_step: int, progress_fraction: float) -> float:
        """Return the learning rate after `stage_step` steps of this stage, which are `progress_fraction` of it."""
        warmup_factor = min((stage_step + 1) / self.warmup_steps, 1)
        return self.learning_rate * warmup_factor * self.schedule(max(progress_fraction, 0))


_PAPER_STAGE = Stage(
    warmup_steps=1, use_muon=False, use_ema=False, use_random_degradations=False, pixel_loss="l1", flow_loss_weight=0
)
_SWINIR_STAGE = replace(
    _PAPER_STAGE,
    patch_size=Size(24, 24),
    batch_size=16,
    learning_rate=1e-4,
    adam_betas=(0.9, 0.999),
    schedule=partial(compute_step_decay, (0.5, 0.75, 0.9)),
    shuffle_channels=True,
)
_SWINIPASSR_STAGE = replace(
    _SWINIR_STAGE,
    photometric_loss_weight=0.1,
    cycle_loss_weight=0.1,
    smoothness_loss_weight=0.01,
    consistency_loss_weight=0.1,
)

RECIPES: dict[str, tuple[Stage, ...]] = {
    "svsr": (Stage(),),
    "restore": (Stage(learning_rate=5e-4, is_restoration=True, pixel_loss="restoration"),),
    # The paper halves the learning rate after each of its seven epochs. Its SPyNet is pretrained and this one is
    # not, so the flow is supervised.
    "trans-svsr": (
        replace(
            _PAPER_STAGE,
            patch_size=Size(88, 32),
            batch_size=7,
            learning_rate=2e-4,
            schedule=partial(compute_step_decay, tuple(epoch / 7 for epoch in range(1, 7))),
            use_flips=False,
            flow_loss_weight=1,
            photometric_loss_weight=0.01,
            cycle_loss_weight=0.01,
        ),
    ),
    "swinipassr": (
        replace(_SWINIR_STAGE, is_single_image=True),
        _SWINIPASSR_STAGE,
        replace(_SWINIPASSR_STAGE, patch_size=Size(48, 48), learning_rate=5e-5, use_ema=True),
    ),
}
