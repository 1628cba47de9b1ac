models:
  - name: stg_products
    description: What the shop sells, at today's prices.
    columns:
      - name: sku
        description: The stock code, with its leading zeros.
        data_tests: [not_null, unique]

  - name: stg_stores
    description: Where it sells.
    columns:
      - name: store_id
        data_tests: [not_null, unique]

  - name: stg_orders
    description: One row for each order, in its latest state.
    columns:
      - name: status
        data_tests:
          - accepted_values:
              values: [placed, delivered, returned, cancelled]
      - name: store_id
        data_tests:
          - relationships:
              to: ref('stg_stores')
              field: store_id

  - name: stg_order_lines
    description: One row for each product in an order.
    columns:
      - name: sku
        data_tests:
          - relationships:
              to: ref('stg_products')
              field: sku
