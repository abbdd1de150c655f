"""A job from file to file: its plan, manifest, segments and executors, and the comparison page."""
