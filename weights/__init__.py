"""The shipped checkpoints. Installed as `vs_svsr_weights`."""
