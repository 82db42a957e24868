"""General statistics on arrays: intervals, discrimination, calibration, kappa and regression."""
