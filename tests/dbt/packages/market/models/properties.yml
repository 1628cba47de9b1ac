sources:
  - name: ledger
    overrides: stalls
    tables:
      - name: entries
        identifier: stalls_pitches
models:
  - name: reader
    columns:
      - name: rent
        data_tests:
          - tools.above: {arguments: {least: 1}}
  - name: prices
    latest_version: 2
    columns:
      - {name: id, data_tests: [unique]}
      - {name: currency, data_tests: [not_null]}
    versions:
      - {v: 1, config: {alias: old_prices}}
      - v: 2
        columns: [{include: all, exclude: [currency]}, {name: who, data_tests: [not_null]}]
      - v: 3
        defined_in: next_prices
        config: {materialized: view}
        columns: [{include: [id]}]
