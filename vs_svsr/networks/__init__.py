"""The networks, their shared layers and their checkpoints.

A batch interleaves the eyes of its stereo pairs: left, right, left, right. In tensor shapes, `n` is that batch size,
`c` the channel count, and `h` and `w` the low-resolution height and width. RGB is fp32, nominally in 0..1.
"""
