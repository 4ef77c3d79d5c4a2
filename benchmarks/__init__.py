"""Benchmarks of speed and accuracy. The package does not import them."""
