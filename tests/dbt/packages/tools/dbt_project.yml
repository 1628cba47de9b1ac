name: tools
version: 1.2.0
vars: {unit: theirs}
