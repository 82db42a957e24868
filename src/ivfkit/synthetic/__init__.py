"""Rendered embryos and simulated cohorts. Nothing here supports a clinical claim."""
