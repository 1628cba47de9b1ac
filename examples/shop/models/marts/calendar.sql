-- @model:
--   description: The weeks of the quarter, so that a week with no sales still has a row.

select monday::date as week
from generate_series(date '2026-01-05', date '2026-03-30', interval 7 days) as weeks(monday)
