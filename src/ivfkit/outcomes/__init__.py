"""Outcome models fitted on tables of cycles: readers, estimators, training and prediction."""
