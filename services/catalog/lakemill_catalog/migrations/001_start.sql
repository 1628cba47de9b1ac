-- A bytea column holds the protobuf message that its comment names.
-- A `key` is a table's name as DuckDB compares it: quoted, in lower case.

create table projects (
    id text primary key,
    slug text not null unique,
    -- Files that still carry an earlier name lead here.
    former_slugs text[] not null default '{}',
    name text not null,
    display_name text not null default '',
    description text not null default '',
    -- Only what an apply set; the project's files may set another.
    default_schema text not null default '',
    compute_profile text not null default '',
    folder text not null default '',
    owner text not null,
    -- From its first grant on, only its owner, its grantees and admins see it.
    restricted boolean not null default false,
    current_version integer not null default 0,
    -- Project: the counts and first tables of the current version.
    summary bytea not null default '',
    cron text not null default '',
    full_refresh_cron text not null default '',
    cron_timezone text not null default 'UTC',
    on_change boolean not null default false,
    enabled boolean not null default true,
    next_cron_time timestamptz,
    next_full_refresh_time timestamptz,
    seen_snapshot bigint,
    failure_webhook text not null default '',
    run_timeout_seconds double precision not null default 0,
    step_timeout_seconds double precision not null default 0,
    create_time timestamptz not null default now(),
    update_time timestamptz not null default now()
);

create table grants (
    project_id text not null references projects on delete cascade,
    identity text not null,
    author text not null,
    create_time timestamptz not null default now(),
    primary key (project_id, identity)
);

create table versions (
    project_id text not null references projects on delete cascade,
    number integer not null,
    hash text not null,
    version bytea not null,  -- Version
    manifest bytea not null,  -- Manifest, without its models
    primary key (project_id, number)
);

-- A model, a file or the order of the models, stored once for all the versions in which it is the same.
create table version_parts (
    project_id text not null references projects on delete cascade,
    kind text not null check (kind in ('model', 'file', 'order')),
    name text not null,
    first_version integer not null,
    last_version integer,
    hash text not null,
    content bytea not null,
    primary key (project_id, kind, name, first_version)
);
-- Each name has one current content.
create unique index current_parts on version_parts (project_id, kind, name) where last_version is null;

-- What the current version reads and writes, to find lineage across projects.
create table project_tables (
    project_id text not null references projects on delete cascade,
    is_output boolean not null,
    key text not null,
    primary key (project_id, is_output, key)
);
create index on project_tables (key);

-- One project in one environment.
create table slots (
    id text primary key,
    project_id text not null references projects on delete cascade,
    environment text not null,
    schema_prefix text not null,
    epoch bigint not null default 1,
    synced_snapshot bigint,
    -- The lake may hold commits that the catalog has not seen.
    unsettled boolean not null default false,
    -- The models that may take over a table that stands in their way.
    adopt text[] not null default '{}',
    -- Only a table that stood there at this lake snapshot.
    adopt_snapshot bigint not null default 0,
    update_time timestamptz not null default now(),
    unique (project_id, environment)
);

create table build_records (
    slot text not null references slots on delete cascade,
    key text not null,
    materialization smallint not null,
    write_snapshot bigint not null,
    -- Overrides the record's own, since most runs change nothing else.
    read_snapshot bigint not null,
    record bytea not null,  -- BuildRecord
    primary key (slot, key)
) with (fillfactor = 50);
create index on build_records (key);

create table snapshots (
    hash text primary key,
    snapshot bytea not null,  -- Snapshot, compressed with zlib
    use_time timestamptz not null default now()
);
alter table snapshots alter snapshot set storage external;

create table runs (
    id text primary key,
    position bigint generated always as identity unique,
    request_id text unique,
    project_id text references projects on delete cascade,
    -- Empty for the upkeep of the whole lake.
    slot text not null,
    environment text not null,
    kind text not null,
    trigger text not null,
    full_refresh boolean not null,
    profile text not null,
    definition_hash text references snapshots,
    -- A retry runs only these steps of its snapshot.
    only_models text[],
    assignment bytea not null,  -- Assignment: the part that never changes
    state text not null default 'queued' check (state in ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
    error text not null default '',
    total_steps integer not null,
    step_counts jsonb not null default '{}',
    attempt integer not null default 0,
    runner text not null default '',
    lease_until timestamptz,
    last_report bigint not null default 0,
    -- Rises with each change, so that a watcher can ask for what is new.
    revision bigint not null default 0,
    -- Attempts in a row that ended in a fault.
    faults integer not null default 0,
    not_before timestamptz not null default now(),
    cancel_requested boolean not null default false,
    settle_as text,
    webhook_tries_left integer not null default 0,
    create_time timestamptz not null default now(),
    start_time timestamptz,
    end_time timestamptz
);
-- One running run for each project and environment.
create unique index one_running_run on runs (slot) where state = 'running';
-- A schedule does not pile up behind a slow run.
create unique index one_waiting_scheduled_run on runs (slot, trigger, full_refresh)
    where state = 'queued' and attempt = 0 and trigger in ('schedule', 'change', 'upkeep');
create index open_runs on runs (slot, position) where state in ('queued', 'running');
create index on runs (project_id, position);
create index production_builds on runs (project_id, position) where kind = 'build' and environment = '';
create index on runs (create_time);
create index on runs (definition_hash);
create index on runs (not_before) where webhook_tries_left > 0;

-- A step has a row from its first report on.
create table run_steps (
    run_position bigint not null references runs (position) on delete cascade,
    model text not null,
    -- These two override the result's own, since a commit changes nothing else.
    state text not null,
    lake_snapshot bigint,
    revision bigint not null,
    result bytea not null,  -- StepResult, without statements
    primary key (run_position, model)
);

create table run_statements (
    run_position bigint not null references runs (position) on delete cascade,
    id bigint generated always as identity,
    statements bytea not null,  -- Run: steps with only their model and statements
    primary key (run_position, id)
);

create table run_logs (
    run_position bigint not null references runs (position) on delete cascade,
    sequence bigint generated always as identity,
    line bytea not null,  -- LogLine
    primary key (run_position, sequence)
);

-- Each lake commit is applied once, whether its runner reports it or a successor finds it.
create table commits (
    slot text not null references slots on delete cascade,
    snapshot bigint not null,
    run_id text not null,
    commit bytea not null,  -- Commit
    primary key (slot, snapshot)
);
create index on commits (run_id);

create table runners (
    id text primary key,
    runner bytea not null,  -- Runner
    seen_time timestamptz not null default now()
);

-- A profile stays known while its pool is scaled to nothing.
create table profiles (name text primary key);

create table tokens (
    id text primary key,
    secret_hash bytea not null unique,
    identity text not null,
    role smallint not null,
    scopes text[] not null,
    author text not null,
    create_time timestamptz not null default now(),
    revoke_time timestamptz
);

create table applies (
    request_id text primary key,
    response bytea not null,  -- ApplyProjectResponse
    create_time timestamptz not null default now()
);

create table duties (name text primary key, last_time timestamptz not null default now());
