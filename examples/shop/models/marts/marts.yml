unit_tests:
  - name: only_sales_count_towards_a_margin
    model: category_margins
    given:
      - input: ref('orders')
        rows:
          - {order_id: 1, is_sale: true}
          - {order_id: 2, is_sale: false}
      - input: ref('stg_order_lines')
        rows:
          - {order_id: 1, category: Coffee, quantity: 2, revenue: 40, margin: 10}
          - {order_id: 2, category: Coffee, quantity: 9, revenue: 180, margin: 90}
    expect:
      rows:
        - {category: Coffee, items: 2, revenue: 40, margin_percent: 25}
