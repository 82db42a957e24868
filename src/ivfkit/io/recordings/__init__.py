"""Discovery and reading of time-lapse recordings."""
