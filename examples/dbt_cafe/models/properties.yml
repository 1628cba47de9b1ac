sources:
  - name: raw
    tables:
      - name: orders

models:
  - name: takings
    columns:
      - name: drink
        data_tests: [unique, not_null]
