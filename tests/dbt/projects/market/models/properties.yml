models:
  - name: about_the_run
    columns:
      - {name: fact, description: What it found, config: {meta: {owner: stall}}}
seeds:
  - name: sales
    data_tests:
      - weighs: {arguments: {kilos: 5}}
