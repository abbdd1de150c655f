"""Inference on planar frames: the ring buffer, the memory plan, color conversion and the device backends."""
