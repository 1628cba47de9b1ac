-- The last table that each environment built for each of production's, where production may copy it.
create table promotable_tables (
    project_id text not null references projects on delete cascade,
    environment text not null,
    key text not null,
    step_hash text not null,
    record bytea not null,  -- BuildRecord
    create_time timestamptz not null default now(),
    primary key (project_id, environment, key)
);
