"""Classifies the user's own images: embedding, fitting, calibration and output files."""
