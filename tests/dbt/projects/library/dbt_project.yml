name: library
profile: library
model-paths: [src/models]

vars:
  floors: {1: ground, 2.5: mezzanine, no: open, 2026-01-31: closed}
  wing: east

models:
  +tags: lent
  +meta: {desk: front, shelf: a}
  library:
    +tags: [bound]
    +meta: {shelf: b, room: maps}
    +materialized: table
    docs:
      # The project's own `wing` is not seen here.
      +schema: "{{ var('wing', 'west') }}"

seeds:
  library:
    branches:
      +column_types: {latitude: float, seats: integer, opened: date, CODE: text}
    shelves:
      column_types: {metres: text}

data_tests:
  library:
    models:
      docs: {+severity: warn}

sources:
  library:
    +schema: elsewhere
    +meta: {folder: seeds}
