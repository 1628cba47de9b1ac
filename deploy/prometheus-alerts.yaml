# The names are those that Prometheus gives to OTLP metrics by default: see docs/telemetry.md.
groups:
  - name: lakemill
    rules:
      - alert: LakemillRunFailed
        # The second half catches a project whose first run since the catalog started is the one that failed.
        expr: >
          sum by (job, lakemill_project) (
            increase(lakemill_run_failures_total[15m]) > 0
            or (lakemill_run_failures_total > 0 unless lakemill_run_failures_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.lakemill_project }} failed
          description: "`lakemill runs --state failed` lists it, and `lakemill show RUN` has the cause."

      - alert: LakemillQueueNotServed
        expr: >
          max by (job, lakemill_profile) (lakemill_queue_depth) > 0
          and max by (job, lakemill_profile) (lakemill_runs_active) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Runs of the profile {{ $labels.lakemill_profile }} are queued, and none is running
          description: "`lakemill show RUN` says what a run waits for. Check that the profile's pool has a pod."

      - alert: LakemillQueueWaitLong
        expr: >
          histogram_quantile(0.95, sum by (le, job, lakemill_profile) (rate(lakemill_queue_wait_seconds_bucket[1h])))
          > 900
        labels: {severity: warning}
        annotations:
          summary: Runs of the profile {{ $labels.lakemill_profile }} wait over 15 minutes to start
          description: Give the pool more pods or more sessions.

      - alert: LakemillStepsWaitForSessions
        expr: sum by (job, lakemill_profile) (lakemill_sessions_waiting) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Steps have waited 30 minutes for a session of the profile {{ $labels.lakemill_profile }}
          description: The profile's pool is full, or has no pod.

      - alert: LakemillLeasesLost
        expr: sum by (job, lakemill_profile) (increase(lakemill_leases_lost_total[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Runners of the profile {{ $labels.lakemill_profile }} keep going silent during runs
          description: The runs resume elsewhere. Look for pods that were evicted or ran out of memory.

      - alert: LakemillCatalogSilent
        expr: absent_over_time(lakemill_queue_depth[10m])
        labels: {severity: critical}
        annotations:
          summary: No catalog has reported for 10 minutes
          description: Either the catalog is down, and no schedule fires, or the collector is.
