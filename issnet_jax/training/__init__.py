"""The training loop, with its input pipeline and metrics. It needs no config."""
