-- The `schedules` of the current version's project file, as a `Schedule` message, and when each fires next.
alter table projects add named_schedules bytea not null default '',
    add next_named_times timestamptz[] not null default '{}';

-- The name of the one that queued the run.
alter table runs add schedule text not null default '';
-- A schedule does not pile up behind a slow run, and does not take the place of another.
drop index one_waiting_scheduled_run;
create unique index one_waiting_scheduled_run on runs (slot, trigger, full_refresh, schedule)
    where state = 'queued' and attempt = 0 and trigger in ('schedule', 'change', 'upkeep');
