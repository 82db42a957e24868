"""A procedural renderer of embryos, with exact masks. Its ranges are chosen for variety."""
