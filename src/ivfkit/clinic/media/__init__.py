"""Uploaded images and recordings, and the proposals derived from them."""
