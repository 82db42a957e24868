"""Documents, data frames and plots of a meta-analysis."""
