"""Defines the nodes of a project's graph, and the parts that every kind of model is made from."""
