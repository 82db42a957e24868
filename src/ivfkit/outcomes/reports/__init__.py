"""Reports of training data, trained outcome models and predictions."""
