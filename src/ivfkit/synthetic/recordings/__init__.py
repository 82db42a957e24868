"""Whole synthetic recordings, with their true events."""
