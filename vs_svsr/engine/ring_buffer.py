"""The ring buffer, which keeps recent frames so that each is uploaded and encoded once."""

from collections.abc import Callable, Sequence


class RingBuffer[T]:
    """A cache of `capacity` slots, keyed by frame number because requests may seek. It is not thread-safe."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.slots: dict[int, T] = {}

    def get_window(self, frame_numbers: Sequence[int], create_slot: Callable[[int], T]) -> list[T]:
        """Return the slot of each of `frame_numbers`, creating missing ones. Those farthest from them are evicted."""
        center = frame_numbers[len(frame_numbers) // 2]
        other_numbers = sorted(self.slots.keys() - frame_numbers, key=lambda n: abs(n - center))
        kept_count = max(self.capacity - len(set(frame_numbers)), 0)
        for n in other_numbers[kept_count:]:
            del self.slots[n]
        for n in frame_numbers:
            if n not in self.slots:
                self.slots[n] = create_slot(n)
        return [self.slots[n] for n in frame_numbers]
