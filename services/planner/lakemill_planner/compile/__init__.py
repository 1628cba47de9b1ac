"""A manifest in, the steps of one run out."""
