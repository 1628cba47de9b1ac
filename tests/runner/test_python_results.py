"""What a Python model returns is stored exactly or refused."""

IMPORTS = "import datetime, decimal, uuid, pandas as pd, pyarrow as pa\n"
ZONED = "pa.timestamp('ns', 'UTC')"


def models(results):
    return {f"m{n}.py": f"{IMPORTS}def model(ctx, session):\n    return {code}\n" for n, code in enumerate(results)}


def test_what_would_be_dropped_renamed_or_rounded_is_refused(mill):
    causes = {
        "pd.DataFrame({'k': ['a', 'a'], 'v': [1, 2]}).groupby('k').sum()": "index 'k' is not a column",
        "pd.DataFrame({'v': pd.Series([9007199254740993, 0.5], dtype=object)})": "column v",
        "pd.DataFrame({'v': [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 10)]})": "mixes dates and times",
        "pd.DataFrame([[1, 2]], columns=['a', 'A'])": "two columns are named",
        "pd.DataFrame({'v': pd.period_range('2024-01', periods=2, freq='M')})": "holds periods",
        "pd.DataFrame({'v': pd.to_datetime([1], utc=True)})": 'column "v" holds nanoseconds',
        "pa.table({'v': pa.array([1000000001], pa.duration('ns'))})": 'column "v" holds nanoseconds',
        f"pa.table({{'v': pa.array([[{{'t': 1}}]], pa.list_(pa.struct({{'t': {ZONED}}})))}})": "holds nanoseconds",
        "session.sql('select 1 as a, 2 as a')": "two columns are named",
    }
    mill.write(models(causes))
    steps = mill.build(exit=1)
    for n, cause in enumerate(causes.values()):
        assert cause in steps[f"m{n}"]["error"].splitlines()[0]


def test_the_usual_types_of_a_frame_arrive_whole(mill):
    stored = {
        "pd.to_datetime([1000], utc=True)": ("TIMESTAMP WITH TIME ZONE", "1970-01-01 00:00:00.000001+00"),
        "pd.to_datetime([1])": ("TIMESTAMP_NS", "1970-01-01 00:00:00.000000001"),
        "pd.to_timedelta([10**9])": ("INTERVAL", "00:00:01"),
        "pd.Series([9007199254740993], dtype='Int64')": ("BIGINT", "9007199254740993"),
        "[float('nan')]": ("DOUBLE", None),
        "[decimal.Decimal('1.10')]": ("DECIMAL(3,2)", "1.10"),
        "[datetime.date(2024, 1, 31)]": ("DATE", "2024-01-31"),
        "[uuid.UUID(int=1)]": ("UUID", "00000000-0000-0000-0000-000000000001"),
        "pd.Categorical(['a'])": ("VARCHAR", "a"),
        "[{'k': [1]}]": ("STRUCT(k BIGINT[])", "{'k': [1]}"),
    }
    columns = ", ".join(f"'c{n}': {code}" for n, code in enumerate(stored))
    mill.write(models([f"pd.DataFrame({{{columns}}}).set_index('c3', drop=False)"]))
    mill.build()
    found = [mill.query(f"select typeof(c{n}), c{n}::varchar from {mill.schema}.m0")[0] for n in range(len(stored))]
    assert found == list(stored.values())


def test_a_variable_that_a_table_would_hide_is_refused(mill):
    code = f"""def model(ctx, session):
    {mill.name} = ctx.ref("{mill.name}").filter("n > 1")
    return session.sql("select sum(n) from {mill.name}")"""
    mill.write({f"{mill.name}.sql": "{{ config(schema='main') }} select 1 as n", "reader.py": code})
    [error] = mill.json("plan", exit=2)["errors"]
    assert (error["code"], error["path"], error["line"]) == ("hidden_variable", "reader.py", 2)


def test_a_variable_may_have_the_name_of_its_own_table(mill):
    code = f"""# @model: {{schema_name: main}}
def model(ctx, session):
    {mill.name} = ctx.ref("base").filter("n > 0")
    return session.sql("from {mill.name}")"""
    for number in (1, 2):
        mill.write({"base.sql": f"select {number} as n", f"{mill.name}.py": code})
        mill.build()
    assert mill.query(f"from main.{mill.name}") == [(2,)]
