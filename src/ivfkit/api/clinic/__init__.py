"""API functions and job handlers that use the clinic's records."""
