"""HTML routes, with one module for each feature."""
