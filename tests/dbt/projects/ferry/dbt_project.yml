name: ferry
profile: ferry

on-run-start:
  - "{{ define_fares() }}"
  - create schema if not exists ferry; create table if not exists ferry.trail (place bigint, what text)
on-run-end:
  - "{{ note_outcomes(results) }}"

models:
  ferry:
    +pre-hook: "{{ trail('project, before ' ~ this.name) }}"
    +post-hook:
      - {sql: "{{ trail('project, last ' ~ this.name) }}", transaction: false}
      - "{{ trail('project, after ' ~ this.name) }}"
seeds:
  +post-hook: update {{ this }} set route = upper(route)
