"""The clinic's records, users, audit trail, media, job queue and quality checks."""
