"""Finding, probing and decoding stereo inputs."""
