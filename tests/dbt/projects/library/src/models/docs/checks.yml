models:
  - name: stock
    columns:
      - name: n
        data_tests:
          - accepted_values: {arguments: {values: [0]}}
