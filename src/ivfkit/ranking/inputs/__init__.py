"""Loading of embryo tables, images and recordings for ranking."""
