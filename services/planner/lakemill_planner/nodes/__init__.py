"""One node of the graph for each model, seed, checked source and SQL test."""
