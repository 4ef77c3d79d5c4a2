"""Accuracy and calibration. docs/results.md has the method and the results."""
