"""Group splitters, cross-validation, genetic search and report sections for held-out results."""
