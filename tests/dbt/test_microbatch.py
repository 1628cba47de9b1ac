"""Microbatch models under real dbt and under Lakemill: a first build, late rows, and a range."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

import duckdb

from tests.dbt.real_dbt import NO_TELEMETRY
from tests.dbt.test_against_dbt import tables

TODAY = datetime.now(UTC).date()
CONFIG = (
    "{{{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='{}', batch_size='{}', "
    f"begin='{TODAY - timedelta(3)}', lookback={{}}) }}}}}}}}\n"
)
FILES = {
    "dbt_project.yml": "name: tides\nprofile: tides\nmodels: {tides: {readings: {+event_time: seen_at}}}",
    "profiles.yml": "tides: {target: t, outputs: {t: {type: duckdb, path: sea.duckdb, schema: tides, "
    "settings: {TimeZone: UTC}}}}",
    "models/sources.yml": "sources: [{name: raw, tables: [{name: gauge, config: {event_time: seen_at}, "
    "meta: {external_location: gauge.csv}}]}]",
    "models/readings.sql": "{{ config(materialized='ephemeral') }} select * from {{ source('raw', 'gauge') }}",
    "models/ranked.sql": CONFIG.format("seen_at", "day", 1)
    + """select seen_at, level, rank() over (order by level) as of_day,
        (select count(*) from {{ ref('readings').render() }} as every where every.level < r.level) as of_all
        from {{ ref('readings') }} as r""",
    "models/monthly.sql": CONFIG.format("month", "month", 0)
    + """select date_trunc('month', seen_at)::date as month, count(*) as readings, '{{ model.batch.id }}' as batch,
        '{{ model.batch.event_time_start }}' as start, '{{ model.batch.event_time_end.strftime("%d") }}' as end_day
        from {{ source('raw', 'gauge') }} group by all""",
    "models/running.sql": CONFIG.format("day", "day", 2)
    + """select seen_at::date as day, (sum(level) {% if is_incremental() %}
        + (select coalesce(max(total), 0) from {{ this }} where day < '{{ model.batch.event_time_start }}')
        {% endif %})::bigint as total from {{ ref('ranked') }} group by 1""",
}


def test_microbatches_give_the_rows_that_dbt_gives(mill, dbt, tmp_path):
    theirs, earlier = tmp_path / "under_dbt", {}
    (theirs / "models").mkdir(parents=True)
    mill.write({"lakemill.yml": None})
    one_day = ["--event-time-start", f"{TODAY - timedelta(3)}T05:00:00", "--event-time-end", f"{TODAY - timedelta(2)}"]
    for readings_a_day, options in [(2, []), (3, []), (4, one_day)]:
        hours = [(day, hour) for day in range(-1, 5) for hour in range(0, 24, 24 // readings_a_day)]
        rows = "".join(f"{TODAY - timedelta(day)} {hour:02}:00:00,{(day * 7 + hour) % 11}\n" for day, hour in hours)
        mill.write(files := FILES | {"gauge.csv": f"seen_at,level\n{rows},3\n"})
        for path, text in files.items():
            (theirs / path).write_text(text)
        command = [dbt, "run", *options]
        run = subprocess.run(command, cwd=theirs, env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout
        mill.build(*options)

        with duckdb.connect(theirs / "sea.duckdb", read_only=True) as connection:
            expected = tables(connection, "sea", "tides")
        assert len(expected) == 3
        assert tables(mill.lake(), "lake", "tides") == expected != earlier
        earlier = expected
