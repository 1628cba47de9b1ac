"""Brings a table up to date from what changed in its inputs, by the planner's recipe. `attempt` is the way in."""
