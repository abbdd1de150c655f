"""Training samples: their sources, degradations, cache and batches."""
