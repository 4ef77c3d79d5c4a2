"""Implementations for GPUs and TPUs, which minimize traffic to device memory."""
