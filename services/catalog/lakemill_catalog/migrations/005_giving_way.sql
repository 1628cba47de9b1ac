-- A backfill that lets other runs in waits behind the run with this position.
alter table runs add column behind bigint not null default 0;
-- The runs of a slot start in this order.
alter table runs add column turn numeric generated always as (greatest(position, behind + 0.5)) stored;
