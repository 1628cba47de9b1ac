packages:
  - package: acme/tools
    version: "<2.0.0"
