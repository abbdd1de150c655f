"""The split into training and validation sets."""

import pytest

from vs_svsr.training.data.training_data import split_items


@pytest.mark.parametrize(("item_count", "expected_validation_count"), [(10, 1), (50, 1), (51, 2), (5000, 20)])
def test_last_items_are_held_out(item_count, expected_validation_count):
    items = list(range(item_count))
    training_items, validation_items = split_items(items)
    assert training_items + validation_items == items
    assert len(validation_items) == expected_validation_count


def test_small_dataset_is_used_for_both_sets():
    items = list(range(9))
    assert split_items(items) == (items, items)
