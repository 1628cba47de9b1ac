def spread(frame):
    return frame.groupby("station", as_index=False).agg(low=("celsius", "min"), high=("celsius", "max"))


def model(dbt, session):
    dbt.config(materialized="table", alias="station_extremes", packages=["pandas"])
    return spread(dbt.ref("known").df())
