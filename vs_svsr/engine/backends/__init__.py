"""Device-specific implementations of the engine's steps."""
