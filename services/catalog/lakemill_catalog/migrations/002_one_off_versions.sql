-- One-off versions take numbers too, so the highest is not always the current one.
alter table projects add latest_version integer not null default 0;
update projects set latest_version = current_version;

-- ProjectSource, without its files: what else it takes to plan the version again for an environment.
alter table versions add source bytea not null default '';
create index on versions (project_id, hash);

-- On the local stack, the folder that an environment is built from.
alter table slots add folder text not null default '';
update slots set folder = projects.folder from projects where projects.id = project_id and environment <> '';
