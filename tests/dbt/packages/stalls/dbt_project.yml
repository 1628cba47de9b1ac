name: stalls
model-paths: [src/models]
seed-paths: [data]
vars:
  rate: 100
  fee: 1
  stalls: {floor: 3}
models:
  stalls: {+schema: stalls}
