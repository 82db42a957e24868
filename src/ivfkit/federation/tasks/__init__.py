"""The node and coordinator sides of each federated job."""
