"""The embryo-uterus model behind `transfer`."""
