"""Learning rate schedules."""

import pytest

from vs_svsr.training.recipes import RECIPES


@pytest.mark.parametrize(
    ("recipe", "stage_step", "progress_fraction", "expected"),
    [
        ("svsr", 0, 0, 1e-3 / 50),
        ("svsr", 49, 0.05, 1e-3),
        ("svsr", 500, 0.5, 5.5e-4),
        ("svsr", 1000, 1, 0),
        ("trans-svsr", 0, 0, 2e-4),
        ("trans-svsr", 1000, 0.99, 2e-4 / 64),
        ("swinipassr", 500, 0.5, 5e-5),
    ],
)
def test_learning_rate(recipe, stage_step, progress_fraction, expected):
    assert RECIPES[recipe][0].compute_learning_rate(stage_step, progress_fraction) == pytest.approx(expected)
