"""The registry of the clinic's own models, and their training data."""
