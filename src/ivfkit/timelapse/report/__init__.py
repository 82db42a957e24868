"""Reports of annotations: the document, its figures and the exported tables."""
