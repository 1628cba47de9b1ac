-- The files of a dbt package, stored once for all the projects and versions that use them.
create table packages (
    digest text primary key,
    content bytea not null,  -- PackageSource, with only its files
    -- When it was last planned with, to within a day.
    use_time timestamptz not null default now()
);

-- The digests of a version's packages, which are kept for as long as it is.
alter table versions add packages text[] not null default '{}';
