version: 2

sources:
  - name: landing
    meta:
      external_location: "landing/{name}/*.csv"
    tables:
      - name: calls
        columns:
          - name: ship
            tests: [not_null]
      - name: berths
        config:
          external_location: "read_json_auto('{{ env_var('LANDING', 'landing') }}/{identifier}.json')"
  - name: registry
    database: registry
    schema: main
    tables:
      - name: ships
        columns:
          - name: ship
            tests: [unique]
