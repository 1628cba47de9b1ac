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


def write_refreshed(mill, accounts):
    """Two tables that are refreshed, from an outside table and a counter. A change that is applied twice would stay."""
    header = "-- @model: {materialized: table, refresh_mode: incremental}\n"
    mill.write(
        {
            "entries.sql": f"{header}select id, balance from {accounts} union all select -n, n from count0",
            "totals.sql": f"{header}select count(*) as entries, sum(balance) as balance from entries",
        }
    )


def assert_refreshed(mill, accounts, runs):
    """The outside table's balances add up to 0 at every commit. One more build catches up with its last ones."""
    [(entries, balance)] = mill.query(f"from {mill.schema}.totals")
    assert (entries - runs, balance) == (len(mill.query(f"from {accounts}")), sum(range(runs + 1)))
    steps = mill.build()
    if "rebuild" in (steps["entries"]["refresh"]["way"], steps["totals"]["refresh"]["way"]):
        # The last run before it may have found the planner away.
        steps = mill.build()
    assert (steps["entries"]["refresh"]["way"], steps["totals"]["refresh"]["way"]) == ("replace", "fold")
    stored = mill.query(f"from {mill.schema}.entries where id >= 0 order by id")
    assert stored == mill.query(f"from {accounts} order by id")
