"""Models of per-embryo outcomes, and their use in ranking and transfer advice."""
