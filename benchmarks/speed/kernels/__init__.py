"""Static analysis of our steps as compiled for an H100, on a machine without a GPU."""
