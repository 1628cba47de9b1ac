version: 2

sources:
  - name: till
    schema: "{{ target.schema }}_raw"
    tables:
      - name: catalogue
        identifier: products

models:
  - name: stg_sales
    description: '{{ doc("sale") }}'
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: channel
        data_tests:
          - accepted_values:
              arguments:
                values: "{{ var('channels') }}"
      - name: discount
        tests:
          - not_null:
              config: {where: "channel = 'counter'"}
      - name: quantity
        tests:
          - at_least: {floor: 2}
      - name: code
        tests:
          - relationships:
              to: ref('products')
              field: code
  - name: priced
    columns:
      - name: gross
        tests: [not_null]
  - name: by_channel
    config:
      alias: channel_totals
      contract: {enforced: true}
    tests:
      - unique: {column_name: "code || '-' || name"}
    columns:
      - {name: code, data_type: string, constraints: [{type: not_null}]}
      - {name: name, data_type: varchar}
      - {name: counter, data_type: int}
      - {name: web, data_type: int}

exposures:
  - name: till_report
    type: dashboard
    owner: {name: Shop floor}
    depends_on: ["ref('by_channel')"]
