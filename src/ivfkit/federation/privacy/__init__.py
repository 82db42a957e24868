"""Disclosure controls on the sums that a clinic contributes."""
