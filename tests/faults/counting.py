"""A project in which a step that is lost or done twice shows in the rows."""

COUNTERS = ["count0", "count1", "count2"]
WHOLE = 2000


def write_counters(mill, pause_ms=0):
    """Each run appends the next number to each counter, and replaces the table `whole`."""
    for before, name in zip(["whole", *COUNTERS], COUNTERS, strict=False):
        mill.write(
            {
                f"{name}.sql": f"""-- @model: {{materialized: incremental, depends_on: [{before}]}}
select {{% if is_incremental() %}} (select max(n) + 1 from {{{{ this }}}}) {{% else %}} 1 {{% endif %}} as n
where sleep_ms({pause_ms}) is null and random() < 2"""
            }
        )
    mill.write({"whole.sql": f"-- @model: {{materialized: table}}\nselect random() as r from range({WHOLE})"})


def assert_counted(mill, runs):
    for name in COUNTERS:
        assert mill.query(f"select n from {mill.schema}.{name} order by n") == [(n,) for n in range(1, runs + 1)], name
