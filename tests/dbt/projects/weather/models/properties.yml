models:
  - name: fahrenheit
    config:
      offset: 32
    columns:
      - name: fahrenheit
        data_tests: [not_null]
  - name: history
    config:
      meta: {frost_below: 1}
