-- The latest verdict in production of each test, as it was defined when it ran.
create table test_verdicts (
    project_id text not null,
    name text not null,
    hash text not null,
    -- Its sample rows are kept no longer than its run.
    run_id text not null references runs on delete cascade,
    time timestamptz not null default now(),
    result bytea not null,  -- TestResult
    primary key (project_id, name, hash)
);
create index on test_verdicts (run_id);
