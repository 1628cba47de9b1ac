"""Defines a project's settings and checks their values. Nothing here renders a template."""
