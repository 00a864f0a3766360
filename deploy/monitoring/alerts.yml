# docs/runbook.md says what to do about each.
groups:
  - name: skyfleet
    rules:
      - alert: SkyfleetNotScraped
        expr: absent(skyfleet_store_up)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica of the API is being scraped."}
      - alert: SkyfleetStoreDown
        expr: max by (store) (skyfleet_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The API cannot reach {{ $labels.store }}."}
      - alert: SkyfleetServiceDown
        expr: max by (component) (skyfleet_healthy_replicas) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica of {{ $labels.component }} is healthy."}
      - alert: SkyfleetQueueStalled
        expr: max by (queue) (skyfleet_queue_age_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Work has waited {{ $value | humanizeDuration }} for the {{ $labels.queue }}."}
      - alert: SkyfleetClustersUnheard
        expr: min(skyfleet_unheld_lines) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica listens to {{ $value }} clusters."}
      - alert: SkyfleetMachinesOverdue
        expr: max(skyfleet_overdue_attempts) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} ended launches still have machines."}
      - alert: SkyfleetOrphans
        expr: max(skyfleet_orphans) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} machines have this server's tag and no record."}
      - alert: SkyfleetProviderFailing
        expr: sum by (provider, error) (rate(skyfleet_provider_errors_total{error!~"OutOfCapacityError|QuotaExceededError"}[10m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.provider }} keeps failing with {{ $labels.error }}."}
      - alert: SkyfleetLockWaits
        expr: histogram_quantile(0.99, sum by (le, lock) (rate(skyfleet_lock_wait_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "One in a hundred waits over a second for the {{ $labels.lock }} lock."}
      - alert: SkyfleetRecoveryStorm
        expr: sum(increase(skyfleet_recoveries_total{cause="lost"}[30m])) > 10 + sum(max by (status) (skyfleet_managed_jobs))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Jobs have lost their machines {{ $value | humanize }} times in half an hour."}
      - alert: SkyfleetSpendJumped
        expr: max by (workspace) (skyfleet_spend_dollars_per_hour) > 100 + 2 * max by (workspace) (max_over_time(skyfleet_spend_dollars_per_hour[7d] offset 6h))
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.workspace }} spends ${{ $value | humanize }} an hour, far above its week's peak."}
