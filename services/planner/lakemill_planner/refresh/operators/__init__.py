"""Holds each operator's rule: which rows of its inputs it needs, given which rows of its output are wanted."""
