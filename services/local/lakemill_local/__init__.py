"""One user's stack: a private Postgres, the planner, the catalog and a runner, kept alive by a supervisor."""
