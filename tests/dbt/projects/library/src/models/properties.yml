version: 2

models:
  - name: settings
    config:
      sort: [a, b]

sources:
  - name: library
    meta: {schema: moved, identifier: moved}
    tables:
      - name: sites
        identifier: branches
      - name: files
        meta: {external_location: "{folder}/branches.csv"}
