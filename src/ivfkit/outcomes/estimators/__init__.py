"""Model families. Each fits on encoded rows and returns plain arrays."""
