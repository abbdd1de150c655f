"""Image quality metrics, and the papers' evaluation protocols."""
