def model(dbt, session):
    readings = dbt.ref("known")
    return readings.project(f"station, day, celsius * 1.8 + {dbt.config.get('offset')} as fahrenheit")
