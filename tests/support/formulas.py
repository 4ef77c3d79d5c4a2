"""Reference implementations in float64 NumPy, for the tests to compare against."""

import numpy as np


def convolve(x, kernel, stride=1, padding=0, dilation=1, mode="constant"):
    x = np.pad(x.astype(float), [(0, 0), (padding, padding), (padding, padding), (0, 0)], mode)
    extent = (len(kernel) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, (extent, extent), (1, 2))
    return np.einsum(
        "nhwcij,ijco->nhwo", windows[:, ::stride, ::stride, :, ::dilation, ::dilation], kernel
    )


def softmax(logits):
    exponentials = np.exp(np.asarray(logits, float))
    return exponentials / exponentials.sum(-1, keepdims=True)


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()


def kl_divergence(p, q):
    return (p * np.log(p / q)).sum(-1).mean()


def standardize(images):
    return (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
