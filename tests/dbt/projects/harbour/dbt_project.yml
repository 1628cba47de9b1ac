name: harbour
profile: default
model-paths: [transform]
macro-paths: [transform_macros]

models:
  harbour:
    reports:
      +schema: harbour_reports
      +materialized: table
