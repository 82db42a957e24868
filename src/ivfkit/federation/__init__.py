"""Federated training and validation: rows and images stay at each clinic."""
