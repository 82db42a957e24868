"""Readers for training tables and prediction inputs."""
