"""Spark models give the rows that DuckDB would, and are steps like any other."""

import pytest

from tests.support.spark import on_spark

A, B, C, D = (f"{{{{ source('raw', '{name}') }}}}" for name in "abcd")
JOIN = f"""
select c.region, b.tier, count(*) as orders, sum(a.amount) as amount, max(a.note) as note, max(a.ratio) as ratio
from {A} a join {B} b on a.customer = b.id join {C} c on b.region = c.id
group by all
"""
# For each type: its values, and the type that it has after Spark, if that is another.
TYPES = {
    "BOOLEAN": ("true, false", ""),
    "TINYINT": ("-128, 127", ""),
    "SMALLINT": ("-32768, 32767", ""),
    "INTEGER": ("-2147483648, 2147483647", ""),
    "BIGINT": ("-9223372036854775808, 9223372036854775807", ""),
    "UTINYINT": ("0, 255", "SMALLINT"),
    "USMALLINT": ("0, 65535", "INTEGER"),
    "UINTEGER": ("0, 4294967295", "BIGINT"),
    "UBIGINT": ("0, 18446744073709551615", "DECIMAL(20,0)"),
    "FLOAT": ("'nan', '-inf', '-0.0', '1e-45', '0.1'", ""),
    "DOUBLE": ("'nan', 'inf', '-0.0', '5e-324', '0.1'", ""),
    "DECIMAL(4,1)": ("'-999.9', '0.1'", ""),
    "DECIMAL(18,6)": ("'-999999999999.999999', '0.000001'", ""),
    "DECIMAL(38,10)": ("'-9999999999999999999999999999.9999999999', '0.0000000001'", ""),
    "VARCHAR": ("'', 'é🦆 ''a'' \\ ', chr(0)", ""),
    "BLOB": ("'', '\\x00\\xFF'", ""),
    "DATE": ("'0001-01-01', '1582-10-10', '0044-03-15 (BC)', '9999-12-31'", ""),
    "TIMESTAMP": ("'1500-01-01 00:00:00.000001', '2024-03-31 02:30:00', '9999-12-31 23:59:59.999999'", ""),
    "TIMESTAMP WITH TIME ZONE": ("'1500-01-01 00:00:00.000001+00', '2024-03-31 02:30:00+05:45'", ""),
    "TIMESTAMP_S": ("'1969-12-31 23:59:59'", "TIMESTAMP"),
    "TIMESTAMP_MS": ("'1969-12-31 23:59:59.999'", "TIMESTAMP"),
    "UUID": ("'00000000-0000-0000-0000-000000000001', 'fedcba98-7654-3210-fedc-ba9876543210'", "VARCHAR"),
    "JSON": ("""'{"a": [1, null]}'""", "VARCHAR"),
    "INTEGER[][]": ("'[[1, NULL], [], NULL]', '[]'", ""),
    "MAP(VARCHAR, DOUBLE)": ("'{a=0.1, b=NULL}', '{}'", ""),
    'STRUCT("a b" DATE, c VARCHAR[])': ("""'{"a b": 2024-02-29, c: [x]}', '{"a b": NULL, c: NULL}'""", ""),
}


def rows(lake, sql):
    return lake.sql(f"from ({sql}) order by all").fetchall()


def files_of(mill, lake, table):
    listed = f"select data_file from ducklake_list_files('lake', '{table}', schema => '{mill.schema}')"
    return [path for (path,) in rows(lake, listed)]


def test_a_join_over_inputs_with_deletes_and_altered_columns_gives_duckdbs_rows(mill, lake):
    lake.execute(
        """
        create table a as select range::int id, (range % 500)::int client, (range / 7)::decimal(12, 2) amount,
            'old' note, sqrt(range) ratio from range(20000);
        delete from a where id % 3 = 0;
        alter table a rename client to customer;
        alter table a drop note;
        alter table a add note varchar default 'it''s added';
        alter table a alter id type bigint;
        insert into a select range, range % 500, 1, 0, 'a later one' from range(20000, 21000);
        update a set amount = -amount where id % 11 = 0;
        create table b as select range id, range % 10 region from range(250);
        insert into b select range, range % 10 from range(250, 500);
        call ducklake_merge_adjacent_files('lake', 'b', schema => current_schema());
        alter table b add tier varchar;
        update b set tier = 'gold' where id % 4 = 0;
        create table c as select range id, 'region ' || range region from range(10);
        delete from c where id = 7;
        """.replace("current_schema()", f"'raw_{mill.schema}'")
    )
    mill.write(
        {
            "on_spark.sql": on_spark(JOIN, "tests: {region: [not_null]}"),
            "on_duckdb.sql": JOIN,
            "again.sql": on_spark("select * from {{ ref('on_spark') }} -- Spark reads what Spark wrote."),
        }
    )
    steps = mill.build()
    expected = rows(lake, f"from {mill.schema}.on_duckdb")
    assert len(expected) == 14
    assert rows(lake, f"from {mill.schema}.on_spark") == rows(lake, f"from {mill.schema}.again") == expected
    # Nothing passed through the runner, and the table's files are the ones that Spark wrote.
    assert [steps[name]["notes"] for name in ("on_spark", "again")] == [[], []]
    assert {path.rpartition("/")[2][:5] for path in files_of(mill, lake, "on_spark")} == {"part-"}
    assert steps["on_spark"]["rows"] == 14
    assert "On Spark" in mill.cli("show", mill.last_run["id"], "--sql").stdout

    mill.write({"on_spark.sql": on_spark(f"-- Only a comment is new.\n{JOIN};", "tests: {region: [not_null]}")})
    assert {step["state"] for step in mill.build().values()} == {"unchanged"}


def test_every_type_comes_back_as_it_went_or_is_refused(mill, lake):
    columns = {f"c`{number}. {kind[:3]}": kind for number, kind in enumerate(TYPES)}
    values = (f'[{TYPES[kind][0]}][range + 1]::{kind} as "{name}"' for name, kind in columns.items())
    lake.execute(f"create table a as select range id, {', '.join(values)} from range(6)")
    lake.execute(
        "create table b as select 1 id, time '01:02:03' moment, '2020-01-01 00:00:00.000000001'::timestamp_ns fine, "
        "interval 1 day span, 'infinity'::date forever"
    )
    refused = {
        "moment": (f"select moment from {B}", "is TIME"),
        "fine": (f"select fine from {B}", "is TIMESTAMP_NS"),
        "span": (f"select span from {B}", "is INTERVAL"),
        "forever": (f"select year(forever) as y from {B}", "holds infinity"),
        "overflow": (f"select id + 2147483647 as n from {B}", "ARITHMETIC_OVERFLOW"),
        "broken": (f"select array(named_struct('s', cast(unhex('ff' || id || id) as string))) s from {B}", "not UTF-8"),
    }
    mill.write({f"{name}.sql": on_spark(sql) for name, (sql, _) in refused.items()})
    mill.write(
        {
            "all_types.sql": on_spark(f"select * from {A}"),
            "unused.sql": on_spark(f"""select "id", timestamp '2020-06-01 12:00:00' as noon from {B}"""),
        }
    )
    steps = mill.build(exit=1)
    for name, (_, why) in refused.items():
        assert why in steps[name]["error"]
    assert rows(lake, f"select id, noon::varchar from {mill.schema}.unused") == [(1, "2020-06-01 12:00:00+00")]
    built = f"{mill.schema}.all_types"
    assert [kind for _, kind, *_ in lake.sql(f"describe {built}").fetchall()[1:]] == [
        after or kind for kind, (_, after) in TYPES.items()
    ]
    assert rows(lake, f"select columns(*)::varchar from {built}") == rows(lake, "select columns(*)::varchar from a")
    assert steps["all_types"]["notes"] == []
    # The statistics of Spark's files hide no NaN.
    [double] = (name for name, kind in columns.items() if kind == "DOUBLE")
    assert mill.query(f"""select id from {built} where "{double}" > 'inf'::double""") == [(0,)]


def test_an_input_that_is_not_in_files_passes_through_the_runner_and_the_step_says_so(mill, lake):
    lake.execute(
        """
        create table a as select range id from range(3);
        create table b as select 1 id, {'kept': 1, 'lost': 2} nested;
        alter table b drop nested.lost;
        alter table b add nested.lost integer;
        create table c as select 1 id limit 0;
        """
    )
    # Another client keeps the rows of one small table in Postgres.
    inlining, raw = mill.lake(own_defaults=True), f"raw_{mill.schema}"
    inlining.execute(
        f"create table {raw}.d (inlined integer);"
        f"call lake.set_option('data_inlining_row_limit', 10, schema => '{raw}', table_name => 'd');"
        f"insert into {raw}.d values (7)"
    )
    query = (
        "select s.total, e.top, b.nested.lost, (select count(*) from {}) as nothing, d.* from {} s, {} e, {} b, {} d"
    )
    mill.write(
        {
            "summed.sql": f"select sum(id) as total from {A}",
            "inlined.sql": f"{{{{ config(materialized='ephemeral') }}}} select max(id) as top from {A}",
            "model.sql": on_spark(query.format(C, "{{ ref('summed') }}", "{{ ref('inlined') }}", B, D)),
        }
    )
    notes = mill.build()["model"]["notes"]
    assert mill.query(f"from {mill.schema}.model") == [(3, 2, None, 0, 7)]
    assert sorted(note.partition("because ")[2][:19] for note in notes) == [
        "a field within one ",
        "it is a query in Du",
        "it is a view in Duc",
        "some of its rows or",
    ]
    assert len(list((mill.stack.home / "lake" / mill.schema / "model").iterdir())) == 1


def test_a_plan_has_spark_check_the_model_and_binds_its_readers(mill, lake, tmp_path):
    lake.execute(f"create table a as select 1 id; copy a to '{tmp_path}/beside.parquet'")
    wrong = {
        "misspelt": f"select id,\n  idd from {A}",
        "command": "drop table if exists anything",
        "outside": f"select (select max(id) from parquet.`{tmp_path}/beside.parquet`) as id",
        "void": "select null as nothing",
        "twice": "select 1 as id, 2 as ID",
    }
    mill.write({f"{name}.sql": on_spark(sql) for name, sql in wrong.items()})
    mill.write(
        {
            "fine.sql": on_spark(f"select explode(array(id)) as item from {A}"),
            "reader.sql": "select id from {{ ref('fine') }}",
        }
    )
    found = {each["path"]: each for each in mill.json("plan", exit=2)["errors"]}
    assert {path: each["code"] for path, each in found.items()} == {
        **dict.fromkeys(("misspelt.sql", "command.sql", "outside.sql", "reader.sql"), "does_not_bind"),
        **dict.fromkeys(("void.sql", "twice.sql"), "unstorable_type"),
    }
    assert "no ref() or source() names" in found["outside.sql"]["message"]
    assert "idd" in (mill.dir / "misspelt.sql").read_text().splitlines()[found["misspelt.sql"]["line"] - 1]


@pytest.mark.parametrize(
    ("settings", "only_new"),
    [
        ("unique_key: id\nwatermark: day", ""),
        (
            "incremental_strategy: append",
            "{% if is_incremental() %} where day > (from {{ this }} select max(day)) {% endif %}",
        ),
    ],
)
def test_an_incremental_model_adopts_just_its_batch(mill, lake, settings, only_new):
    lake.execute("create table a as select range id, date '2024-01-01' + range::int as day, 0 v from range(5)")
    query = f"select * from {A} {only_new}"
    settings = f"materialized: incremental\n{settings}\ntests: {{id: [not_null, unique]}}"
    mill.write({"model.sql": on_spark(query, settings)})
    mill.build()
    lake.execute("update a set v = 1 where id = 0; insert into a values (5, '2024-02-01', 2)")
    step = mill.build()["model"]
    assert mill.query(f"select id, v from {mill.schema}.model order by id") == [*((n, 0) for n in range(5)), (5, 2)]
    # The row at the watermark comes again.
    assert (step["rows"], step["notes"]) == (1 if only_new else 2, [])
    assert {path.rpartition("/")[2][:5] for path in files_of(mill, lake, "model")} == {"part-"}
    # The tests still read a batch that changes nothing, and then its files go.
    lake.execute("update a set v = 1 where id = 1")
    assert mill.build()["model"]["state"] == "unchanged"
    assert len(list((mill.stack.home / "lake" / mill.schema / "model").glob("lakemill-*"))) == 2


def test_every_way_of_writing_gives_duckdbs_rows_in_sparks_own_files(mill, lake):
    lake.execute(
        """
        create table a as select range id, date '2024-01-01' + (range // 2)::int as day, 'first' as filename, 0 v,
            range % 2 as "od""d" from range(6);
        create table b as select 'first' as finished;
        create table c as select 1 id limit 0
        """
    )
    incremental = "materialized: incremental\nevent_time: day\n"
    settings = {
        "laid_out": """partitioned_by: ['bucket(2, "od""d")', month(day)]\nsorted_by: id desc""",
        "by_load": f'{incremental}load_key: filename\nloads_sql: "from {B}"\nunique_key: id\nsorted_by: id',
        "by_keys": f'{incremental}unique_key: id\ndelta_keys_sql: "from {C}"',
        "overwritten": f"{incremental}incremental_strategy: insert_overwrite\npartition_key: day\nwatermark: id",
        "merged": f"{incremental}unique_key: id\nmerge_exclude_columns: filename",
    }
    for name, lines in settings.items():
        on_duckdb = on_spark(f"select * from {A}", lines).replace("engine: spark", "materialized: table")
        on_duckdb = on_duckdb.replace("--   materialized: table\n", "", lines.startswith("materialized"))
        mill.write({f"{name}.sql": on_spark(f"select * from {A}", lines), f"{name}_twin.sql": on_duckdb})

    def assert_alike(steps, names):
        for name in names:
            assert rows(lake, f"from {mill.schema}.{name}") == rows(lake, f"from {mill.schema}.{name}_twin"), name
            assert {path.rpartition("/")[2][:5] for path in files_of(mill, lake, name)} == {"part-"}, name
            assert steps[name]["state"] == "built"
            assert not any("through the runner" in note for note in steps[name]["notes"])

    lake.execute("insert into a values (6, '2024-01-03', 'unfinished', 0, 0)")
    assert_alike(mill.build(), settings)
    assert [number for number, *_ in mill.query(f"from {mill.schema}.laid_out")] == [6, 4, 2, 0, 5, 3, 1]
    assert mill.query(f"select max(id) from {mill.schema}.by_load") == [(5,)]

    lake.execute(
        "update a set v = 1, filename = 'second' where id in (0, 5); insert into a values (7, null, 'second', 2, 1);"
        "insert into b values ('second'); insert into c values (0), (7)"
    )
    assert_alike(mill.build(), settings)
    assert mill.query(f"select filename, v from {mill.schema}.merged where id = 5") == [("first", 1)]
    assert mill.query(f"select id from {mill.schema}.by_keys where v > 0 order by id") == [(0,), (7,)]

    lake.execute("update a set v = 9; update a set day = '2024-01-03' where id = 2")
    options = ("--select", "by_keys by_keys_twin", "--start", "2024-01-02", "--end", "2024-01-03")
    backfilled = mill.json("backfill", mill.name, *options)["run"]["steps"]
    assert_alike({step["model"]: step for step in backfilled}, ["by_keys"])
    assert mill.query(f"select id from {mill.schema}.by_keys where v = 9 order by id") == [(0,), (2,), (3,), (7,)]


def test_it_has_environments_rollback_and_lineage(mill, lake):
    lake.execute("create table a as select 1 id")
    parent = f"{{{{ config(materialized='table') }}}} select id from {A}"
    mill.write({"parent.sql": parent, "model.sql": on_spark("select id * 10 as id from {{ ref('parent') }}")})
    mill.build()
    mill.write({"parent.sql": parent.replace("select id", "select id + 1 as id")})
    step = mill.build("--env", "dev")["model"]
    assert step["notes"] == []
    assert mill.query("from {schema}.{name}".format_map(step["target"])) == [(20,)]
    assert mill.query(f"from {mill.schema}.model") == [(10,)]
    mill.build()
    assert mill.query(f"from {mill.schema}.model") == [(20,)]
    mill.cli("rollback", mill.last_run["id"])
    assert mill.query(f"from {mill.schema}.model") == [(10,)]
    assert "parent" in mill.cli("lineage", "--project", mill.name).stdout
