"""A pipeline over TPC-H: staging views, a wide fact table, marts and the 22 queries."""

import duckdb
import sqlglot
from sqlglot import exp

from benchmarks.datasets import Dataset
from benchmarks.project import Model, Project
from lakemill.extension_files import extension_file
from lakemill.tables import literal

_LOAD = f"load {literal(extension_file('tpch'))};"
# Each source table, with the key that its staging view tests.
_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "",
    "orders": "o_orderkey",
    "lineitem": "",
}
_FACT = """select
    l_orderkey * 8 + l_linenumber as line_key, l_orderkey as order_key, o_orderdate as order_date,
    o_orderstatus as order_status, o_orderpriority as order_priority, c_custkey as customer_key,
    c_mktsegment as segment, n_name as nation, r_name as region, p_partkey as part_key, p_brand as brand,
    p_type as part_type, l_suppkey as supplier_key, l_shipdate as ship_date, l_shipmode as ship_mode,
    l_returnflag as return_flag, l_quantity as quantity, l_extendedprice as price, l_discount as discount,
    l_extendedprice * (1 - l_discount) as revenue
from {stg_lineitem}
join {stg_orders} on o_orderkey = l_orderkey
join {stg_customer} on c_custkey = o_custkey
join {stg_nation} on n_nationkey = c_nationkey
join {stg_region} on r_regionkey = n_regionkey
join {stg_part} on p_partkey = l_partkey"""
_MARTS = {"daily_sales": "order_date", "customer_sales": "customer_key", "brand_sales": "brand"}
# One order in this many arrives again each hour.
_HOURLY_SHARE = 1000


def pipeline(scale_factor: float, *, incremental: bool = False) -> Project:
    """With `incremental`, the peers get a hand-written incremental fact table. Lakemill's is a plain one."""
    sources = Dataset(
        f"tpch-{scale_factor:g}", {table: f"from {table}" for table in _KEYS}, f"{_LOAD} call dbgen(sf={scale_factor})"
    )
    staging = [Model(f"stg_{table}", f"select * from raw.{table}", "view", key) for table, key in _KEYS.items()]
    fact = Model(
        "order_lines",
        _FACT,
        "incremental" if incremental else "table",
        key="line_key",
        watermark="order_key",
        watermark_from=("stg_lineitem", "l_orderkey"),
        refresh_mode="auto",
    )
    totals = "count(*) as line_count, sum(quantity) as quantity, sum(revenue) as revenue"
    marts = [
        Model(name, f"select {key}, {totals} from {{order_lines}} group by {key}", key=key)
        for name, key in _MARTS.items()
    ]
    with duckdb.connect() as database:
        queries = database.execute(f"{_LOAD} from tpch_queries()").fetchall()
    reports = [Model(f"q{number:02}", _over_staging(query)) for number, query in queries]
    return Project((*staging, fact, *marts, *reports), sources)


def arrivals(hour: int) -> str:
    """New orders with keys above all earlier ones. Twice a day, some customers and suppliers change too."""
    shift = hour * 10**9
    sql = f"""
        insert into raw.orders select * replace (o_orderkey + {shift} as o_orderkey, o_orderdate + 1 as o_orderdate)
        from raw.orders where o_orderkey < 1e9 and o_orderkey % {_HOURLY_SHARE} = {hour};
        insert into raw.lineitem select * replace (l_orderkey + {shift} as l_orderkey)
        from raw.lineitem where l_orderkey < 1e9 and l_orderkey % {_HOURLY_SHARE} = {hour};
    """
    if hour % 12 == 6:
        # The fact table does not hold balances, so that it stays equal to a full rebuild.
        sql += f"""
            update raw.customer set c_acctbal = c_acctbal + 1 where c_custkey % 100 = {hour};
            update raw.supplier set s_acctbal = s_acctbal + 1 where s_suppkey % 100 = {hour};
        """
    return f"begin; {sql} commit;"


def _over_staging(query: str) -> str:
    tree = sqlglot.parse_one(query, dialect="duckdb")
    assert isinstance(tree, exp.Select)
    for table in list(tree.find_all(exp.Table)):
        if table.name in _KEYS:
            table.replace(exp.alias_(exp.Table(this=exp.Var(this=f"{{stg_{table.name}}}")), table.alias_or_name))
    # Query 18 leaves a column unnamed.
    for column in tree.selects:
        if not column.output_name:
            column.replace(exp.alias_(column, "total"))
    return tree.sql(dialect="duckdb")
