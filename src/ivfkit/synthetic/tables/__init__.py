"""Simulated tables with planted effects. They support no clinical claim."""
