# Prometheus rules for one installation of Decant. docs/tasks/monitoring.md explains each alert.
groups:
  - name: decant
    rules:
      - alert: DecantNoWorker
        expr: absent(decant_worker_polling == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Decant worker is polling Temporal, so upgrades make no progress. Or Prometheus cannot scrape any worker.
          description: Check the worker pods and their logs, and run `decant doctor`. Upgrades continue by themselves once a worker is back.

      - alert: DecantUpgradesUnread
        expr: max(decant_worker_polling) == 1 unless min(decant_upgrades_unread) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Decant cannot read the status of some open upgrades, so the other alerts may miss them.
          description: The worker's log names the error. Run `decant list`, and `decant status` on each open upgrade.

      # Two reasons are exceptions: a maintenance window may be closed for days, and an upgrade may wait for a day
      # behind another data move.
      - alert: DecantBlockedTooLong
        expr: >-
          max by (reason) (decant_blocked_seconds{reason!~"window|in-progress"}) > 30 * 60
          or max by (reason) (decant_blocked_seconds{reason="in-progress"}) > 24 * 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "An upgrade has been blocked for {{ $value | humanizeDuration }}, with the reason {{ $labels.reason }}."
          description: Find the upgrade with `decant list`. Then run `decant status ID`, which names the cause and the fix.

      # The throttle may leave its floor for a moment, so this looks at the share of the time.
      - alert: DecantThrottleAtFloor
        expr: max(avg_over_time(decant_upgrades_throttled{cause="floor"}[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No rate suits both the clients and a replica move, which has to catch up with their writes.
          description: >-
            Find the upgrade with `decant list`, and run `decant status ID` for the figures.
            Reduce the clients' load, raise the cluster's own throttle if that is the limit, or abort and upgrade at a quieter time.

      - alert: DecantHoldAboutToExpire
        expr: >-
          min(decant_hold_left_seconds or decant_deadline_left_seconds{trigger="hold"}) < 30 * 60
          or max(decant_alarms{kind="deadline"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A lifecycle hook or a drain is running out of time, so the cloud may remove a machine before its brokers are empty.
          description: >-
            Find the upgrade, which is named hold-NODE or drain-NODE, with `decant list`, and run `decant status ID`.
            Raise the replication throttle on the brokers, fix any blockers, or stop the cloud's operation.
            If there is no such upgrade, the worker's log says why.

      # This uses min, because it is enough for one worker to renew the lifecycle hooks.
      - alert: DecantHookFailing
        expr: min(decant_hooks_failing) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker can list or renew a provider's lifecycle hooks, so the cloud will remove any waiting machine when its hook times out.
          description: The worker's log names the provider and the error. Fix the provider's credentials or the network.

      - alert: DecantHoldLost
        expr: max(decant_alarms{kind="hold-lost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A machine still had a broker's data when its lifecycle hook ended or the machine was removed.
          description: >-
            Stop the machine's removal if you still can, and make sure that no other broker goes down.
            `decant status ID` names the pods whose data is at risk.

      # A worker that is gone exports no metrics, so the last day's metrics show whether a guard is expected.
      - alert: DecantGuardDown
        expr: >-
          max(max_over_time(decant_guard_enabled[1d])) == 1
          unless max(decant_guard_enabled) == 0
          unless max(decant_guard_up) == 1
        for: 2m
        labels: {severity: critical, evidence: probe}
        annotations:
          summary: No worker's eviction webhook (the guard) answers with a valid certificate, so Decant cannot handle drains.
          description: >-
            Stop whatever is draining the brokers' nodes. The worker's log says why the probe failed.
            Renew the certificate, or restart the worker pods. Upgrades that have already begun do not need the webhook.

      # Only the API server notices a network problem or a wrong CA. Its counters first appear with the value 1, which
      # increase() does not detect, so a counter that has just appeared also fires the alert.
      - alert: DecantGuardDown
        expr: >-
          count(
            increase(decant_guard_decisions_total{decision="late"}[10m]) > 0
            or increase(apiserver_admission_webhook_fail_open_count{name=~".*decant.*"}[10m]) > 0
            or increase(apiserver_admission_webhook_rejection_count{name=~".*decant.*", error_type="calling_webhook_error"}[10m]) > 0
            or (
              apiserver_admission_webhook_fail_open_count{name=~".*decant.*"}
              unless apiserver_admission_webhook_fail_open_count offset 10m
              and on (job, instance) up offset 10m == 1
            )
          )
          unless max(decant_guard_enabled) == 0
        labels: {severity: critical, evidence: evictions}
        annotations:
          summary: At least one call from the API server to the eviction webhook (the guard) got no answer in the last ten minutes.
          description: >-
            Stop whatever is draining the brokers' nodes, and check whether a node was drained meanwhile. If decant_guard_up is 1,
            check the guard's Service, its NetworkPolicy and the webhook's caBundle. The API server's log names the error.

      - alert: DecantGuardCertificateExpiring
        expr: min(decant_guard_certificate_expiry_timestamp_seconds) - time() < 7 * 24 * 60 * 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The eviction webhook's certificate expires in less than a week.
          description: Renew the certificate. The workers load the new files without a restart.
