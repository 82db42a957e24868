"""Events from time-lapse recordings."""
