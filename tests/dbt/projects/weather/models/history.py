import pyarrow.compute as pc


def model(dbt, session):
    dbt.config(materialized="incremental", unique_key=["station", "day"])
    readings = dbt.ref("known")
    if dbt.is_incremental:
        [(last,)] = session.sql(f"select max(day) from {dbt.this}").fetchall()
        readings = readings.filter(f"day >= date '{last}'")
    table = readings.to_arrow_table()
    return table.append_column("frost", pc.less(table["celsius"], dbt.config.meta_get("frost_below", 0)))
