"""Morphokinetic profiles: clusters of event times and their outcome rates."""
