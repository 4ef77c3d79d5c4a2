"""Errors, file operations, hashing and progress reporting for all layers. No JAX imports."""
