"""The host-side data pipeline: files -> a decoded uint8 cache -> batches and episodes."""
