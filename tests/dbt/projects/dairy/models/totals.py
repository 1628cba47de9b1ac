def model(dbt, session):
    dbt.config(materialized="external", location="out/totals.csv")
    return dbt.ref("milk").aggregate("sum(litres)::bigint as litres")
