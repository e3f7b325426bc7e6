"""Quantizing a model again: with other settings, and tuned to its calibration data."""
