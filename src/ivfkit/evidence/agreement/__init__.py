"""Inter-rater and intra-rater agreement."""

from ivfkit.evidence.agreement.analysis import rater_agreement

__all__ = ["rater_agreement"]
