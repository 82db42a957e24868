"""Ranking of each patient's embryos by a policy, with reasons."""
