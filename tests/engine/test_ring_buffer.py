from vs_svsr.engine.ring_buffer import RingBuffer


def test_slots_are_reused_and_the_farthest_are_evicted():
    created_numbers = []

    def create_slot(n):
        created_numbers.append(n)
        return f"frame {n}"

    ring_buffer = RingBuffer(4)
    assert ring_buffer.get_window([0, 0, 1], create_slot) == ["frame 0", "frame 0", "frame 1"]
    ring_buffer.get_window([1, 2, 3], create_slot)
    ring_buffer.get_window([8, 9, 10], create_slot)
    assert created_numbers == [0, 1, 2, 3, 8, 9, 10]
    assert sorted(ring_buffer.slots) == [3, 8, 9, 10]
