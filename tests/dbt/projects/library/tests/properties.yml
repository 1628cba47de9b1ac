data_tests:
  - name: switched_off
    config: {enabled: false}
  - name: only_warns
    config: {severity: warn}
