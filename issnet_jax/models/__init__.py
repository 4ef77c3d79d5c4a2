"""Flax linen architectures, and the import of weights into them. Images are NHWC."""
