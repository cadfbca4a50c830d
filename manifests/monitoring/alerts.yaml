# Prometheus alerting rules. Name this file in `rule_files`, or make it the spec of a PrometheusRule.
# Sums and maxima drop the pod's labels, so an alert outlives a change of leader.
groups:
  - name: sliceway
    rules:
      - alert: SlicewayNoLeader
        expr: sum(sliceway_leader) < 1 or absent(sliceway_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Sliceway controller leads.
          description: Training goes on, but no job starts or recovers. Run `sliceway doctor`.
      - alert: SlicewayInternalErrors
        expr: sum(increase(sliceway_internal_errors_total[15m])) > 0 or sum(sliceway_skipped_objects) > 0
        labels: {severity: warning}
        annotations:
          summary: The controller has had an internal error, or skips an object that causes them.
          description: Its log has the exception, and names the object.
      - alert: SlicewayApiErrors
        expr: sum(rate(sliceway_api_errors_total[5m])) / sum(rate(sliceway_api_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the controller's API requests fail or are throttled.
          description: Launches and recoveries are slow. Look at the API server and its priority levels.
      - alert: SlicewayUsageNotRecorded
        expr: sum(rate(sliceway_usage_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot store usage.
          description: Its log says why. After an upgrade, check the CRDs and its rights with `sliceway doctor`.
      - alert: SlicewayChipsUnavailable
        expr: sum by (family) (sliceway_chips{state="unavailable"}) / sum by (family) (sliceway_chips) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the {{ $labels.family }} chips cannot be used.
          description: "`sliceway fleet` lists the hosts and the causes."
      - alert: SlicewayJobRestartingOften
        expr: sum by (namespace, name) (increase(sliceway_job_restarts_total[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.namespace }}/{{ $labels.name }} has restarted over 5 times in an hour.
          description: Run `sliceway explain {{ $labels.namespace }}/{{ $labels.name }}`.
      - alert: SlicewayJobLowGoodput
        expr: >-
          max by (namespace, name) (sliceway_job_goodput) < 0.5
          and on (namespace, name) sliceway_job_chips > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.namespace }}/{{ $labels.name }} holds chips, and its goodput is under 50%.
          description: Run `sliceway goodput {{ $labels.namespace }}/{{ $labels.name }}`.
      - alert: SlicewaySlowHost
        expr: max by (namespace, name, host) (sliceway_job_straggler_ratio)
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Host {{ $labels.host }} slows job {{ $labels.namespace }}/{{ $labels.name }}.
          description: "`sliceway drain {{ $labels.host }}` has the job save and move."
      - alert: SlicewayReplicasWaiting
        expr: sum by (namespace, service) (sliceway_replicas{stage=~"Queued|Claimed"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replicas of {{ $labels.namespace }}/{{ $labels.service }} have waited for chips for 10 minutes.
          description: Run `sliceway explain {{ $labels.namespace }}/{{ $labels.service }}`.
      - alert: SlicewayNodesNotComing
        expr: max by (queue, family) (sliceway_queue_requested_chips)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Queue {{ $labels.queue }} has been asking for {{ $labels.family }} nodes for an hour.
          description: "`sliceway jobs -A -o wide` shows which jobs ask, and what the provider says."
