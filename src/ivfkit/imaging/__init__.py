"""Find, segment and measure an embryo."""
