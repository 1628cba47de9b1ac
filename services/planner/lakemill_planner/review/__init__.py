"""This package answers questions about manifests: what changed, where a column comes from, what a table promises."""
