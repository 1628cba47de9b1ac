sources:
  - name: ledger
    schema: market_given
    tables:
      - {name: entries, identifier: absent}
      - {name: unused, columns: [{name: id, data_tests: [not_null]}]}
models:
  - name: rent
    columns:
      - name: rent
        data_tests: [{tools.above: {arguments: {least: "{{ var('floor') }}"}}}]
