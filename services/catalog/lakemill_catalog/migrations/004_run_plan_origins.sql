-- PlanRequest, compressed with zlib: what the deferred templates of a run plan are rendered from. Empty if it has none.
alter table snapshots add origin bytea not null default '';
