"""Discrimination, calibration, agreement and meta-analysis."""
