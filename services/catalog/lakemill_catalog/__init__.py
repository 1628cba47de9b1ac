"""The one address that clients need: projects, versions, runs and the queue, on Postgres."""
