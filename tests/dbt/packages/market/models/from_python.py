def model(dbt, session):
    parts = (dbt.ref("owners"), dbt.ref("stalls", "owners"), dbt.ref("prices", v=1), dbt.ref("prices"))
    names = " ".join(part.columns[-1] for part in parts)
    return session.sql(f"select '{names}' as last_columns")
