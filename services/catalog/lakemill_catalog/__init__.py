"""The catalog is the one address that clients need. It keeps projects, versions, runs and the queue in Postgres."""
