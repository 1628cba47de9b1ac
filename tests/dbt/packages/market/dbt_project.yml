name: market
profile: market
vars:
  rate: 2
  market: {greeting: root only}
  stalls: {fee: 7}
dispatch:
  - macro_namespace: tools
    search_order: [market, shim, tools]
  - macro_namespace: dbt
    search_order: [shim, market, dbt]
models:
  +materialized: table
  stalls:
    rent: {+materialized: view, +alias: rent_due}
    retired: {+enabled: false}
seeds:
  stalls: {+schema: given}
sources:
  stalls: {ledger: {unused: {+enabled: false}}}
data_tests:
  stalls: {always_fails: {+enabled: false}}
