"""Gardner grades from still images."""
