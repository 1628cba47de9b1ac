name: weather
profile: weather

models:
  weather:
    +materialized: table
