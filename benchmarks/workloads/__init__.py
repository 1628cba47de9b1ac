"""One module for each family of workloads. A workload takes a `Bench` and yields rows of the report."""
