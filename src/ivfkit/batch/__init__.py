"""Resumable grading and annotation of archives larger than memory, with results in Parquet."""
