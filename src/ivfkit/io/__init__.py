"""Tables, images and model files, read into the domain's vocabulary."""
