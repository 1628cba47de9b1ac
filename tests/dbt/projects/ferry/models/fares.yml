models:
  - name: fares
    columns:
      - {name: twice, data_tests: [not_null]}
