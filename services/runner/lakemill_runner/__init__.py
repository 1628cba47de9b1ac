"""The runner claims runs and builds them. `coordinator` is its own process, and `session` the child that runs DuckDB.

The modules beside those two are what both processes need.
"""
