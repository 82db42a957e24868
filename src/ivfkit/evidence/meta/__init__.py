"""Meta-analysis: what several studies or clinics add up to. No I/O."""
