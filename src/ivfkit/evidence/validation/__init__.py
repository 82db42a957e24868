"""Validation of a score against observed outcomes."""

from ivfkit.evidence.validation.analysis import validate_score

__all__ = ["validate_score"]
