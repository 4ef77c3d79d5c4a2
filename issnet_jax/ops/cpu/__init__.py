"""Convolution and max-pooling, in formulations that XLA runs fast on a CPU.

XLA's own gradients for both are several times slower than their forward passes there, and up to
50 times slower inside `lax.scan`; its convolution of a 2x2 map is 70 times slower than the same
sum as a matrix product. Everything here is built from matrix products and plain forward
convolutions instead, and is tested against XLA's layers.
"""
