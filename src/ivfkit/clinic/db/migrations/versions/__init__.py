"""One file for each format version."""
