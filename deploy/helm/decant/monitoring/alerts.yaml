# Prometheus rules for one installation of Decant. docs/tasks/monitoring.md explains each alert.
groups:
  - name: decant
    rules:
      - alert: DecantNoWorker
        expr: absent(decant_worker_polling == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Decant worker polls Temporal, or none is scraped, so no upgrade takes a step.
          description: Look at the worker's pods and their logs, and run `decant doctor`. Upgrades go on by themselves once a worker is back.

      - alert: DecantUpgradesUnread
        expr: max(decant_worker_polling) == 1 unless min(decant_upgrades_unread) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Decant cannot read all its upgrades, so the other alerts may miss one.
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
          description: Find it with `decant list`. `decant status ID` names the cause and the fix.

      - alert: DecantHoldAboutToExpire
        expr: >-
          min(decant_hold_left_seconds or decant_deadline_left_seconds{trigger="hold"}) < 30 * 60
          or max(decant_alarms{kind="deadline"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A cloud may take a machine before its brokers are empty.
          description: >-
            Run `decant status` on the upgrade hold-NODE or drain-NODE. Raise the throttle on the brokers, clear what blocks,
            or stop the cloud's operation. If there is no such upgrade, the worker's log says why.

      # This uses min, because it is enough for one worker to renew the lifecycle hooks.
      - alert: DecantHookFailing
        expr: min(decant_hooks_failing) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker can list or renew the holds at a provider's hook, so a machine that waits there goes when the hook times out.
          description: The worker's log names the provider and the error. Fix its credentials or the network.

      - alert: DecantHoldLost
        expr: max(decant_alarms{kind="hold-lost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A machine that still has a broker's data is no longer held, or has gone.
          description: Stop its removal if you still can, and let no other broker go down. `decant status ID` names the data.

      # A worker that is gone exports no metrics, so the last day's metrics show whether a guard is expected.
      - alert: DecantGuardDown
        expr: >-
          max(max_over_time(decant_guard_enabled[1d])) == 1
          unless max(decant_guard_enabled) == 0
          unless max(decant_guard_up) == 1
        for: 2m
        labels: {severity: critical, evidence: probe}
        annotations:
          summary: No worker's eviction webhook answers with a valid certificate, so drains are not guarded.
          description: >-
            Stop whatever drains the brokers' nodes. The worker's log says what the probe met:
            renew the certificate, or restart the pods. Upgrades that have begun do not need the webhook.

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
          summary: The API server got no answer from the eviction webhook in the last ten minutes.
          description: >-
            Stop whatever drains the brokers' nodes, and see whether one has been drained. If decant_guard_up is 1, check the guard's
            Service, its NetworkPolicy and the webhook's caBundle. The API server's log names the error.

      - alert: DecantGuardCertificateExpiring
        expr: min(decant_guard_certificate_expiry_timestamp_seconds) - time() < 7 * 24 * 60 * 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The eviction webhook's certificate has less than a week left.
          description: Renew it. The workers read the new files by themselves.
