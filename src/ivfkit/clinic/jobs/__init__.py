"""The background job queue and its worker."""
