selectors:
  - name: drafts
    definition: {method: fqn, value: library.drafts, children: true}
  - name: nightly
    default: "{{ (target.name == 'north') | as_bool }}"
    definition:
      union:
        - resource_type:seed
        - intersection: [{tag: lent}, {method: config.meta.desk, value: front}]
        - tag:unused
        - exclude: [{method: selector, value: drafts}]
