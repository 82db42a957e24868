"""Training and cross-validation of a stager on annotated recordings."""
