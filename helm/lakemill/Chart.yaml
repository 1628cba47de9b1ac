apiVersion: v2
name: lakemill
description: Builds folders of SQL models into tested tables in a DuckLake.
type: application
version: 0.1.0
appVersion: "0.1.0"
# For the `sleep` action before a pod stops.
kubeVersion: ">=1.30.0-0"
