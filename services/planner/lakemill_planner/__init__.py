"""The planner turns a project's files into a manifest, and runs no model. `plan.py` shows its stages."""
