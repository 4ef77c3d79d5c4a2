"""The PyTorch sides of `benchmarks.speed.compare`. They need only PyTorch, NumPy and Pillow."""
