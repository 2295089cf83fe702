# Each case lists all the alerts that fire at some moments. Series are sampled every minute.
rule_files: [../../../deploy/helm/decant/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: all is well, with no guard
    interval: 1m
    input_series:
      - &polling {series: 'decant_worker_polling{pod="a"}', values: 1+0x60}
      - &read {series: 'decant_upgrades_unread{pod="a"}', values: 0+0x60}
      - {series: 'decant_guard_enabled{pod="a"}', values: 0+0x60}
      - {series: 'decant_hold_left_seconds{pod="a"}', values: Inf Inf Inf}
      - {series: 'decant_blocked_seconds{reason="stalled"}', values: 0+0x60}
    promql_expr_test:
      - {expr: &firing 'sum without (alertstate, severity) (ALERTS{alertstate="firing"})', eval_time: 2m, exp_samples: []}
      - {expr: *firing , eval_time: 60m, exp_samples: []}

  - name: no worker has ever been scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - {expr: *firing , eval_time: 4m, exp_samples: []}
      - {expr: *firing , eval_time: 6m, exp_samples: [{labels: '{alertname="DecantNoWorker"}', value: 1}]}

  - name: the workers stop polling, and begin again
    interval: 1m
    input_series:
      - {series: 'decant_worker_polling{pod="a"}', values: 1 1 0+0x9 1}
      - *read
    promql_expr_test:
      - {expr: *firing , eval_time: 6m, exp_samples: []}
      - {expr: *firing , eval_time: 8m, exp_samples: [{labels: '{alertname="DecantNoWorker"}', value: 1}]}
      - {expr: *firing , eval_time: 12m, exp_samples: []}

  - name: one worker of two loses Temporal
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_worker_polling{pod="b"}', values: 1 stale}
    promql_expr_test:
      - {expr: *firing , eval_time: 30m, exp_samples: []}

  - name: an upgrade does not answer
    interval: 1m
    input_series:
      - *polling
      - {series: 'decant_upgrades_unread{pod="a"}', values: 1+0x19 0}
    promql_expr_test:
      - {expr: *firing , eval_time: 14m, exp_samples: []}
      - {expr: *firing , eval_time: 16m, exp_samples: [{labels: '{alertname="DecantUpgradesUnread"}', value: 1}]}
      - {expr: *firing , eval_time: 20m, exp_samples: []}

  - name: the listing fails
    interval: 1m
    input_series:
      - *polling
    promql_expr_test:
      - {expr: *firing , eval_time: 16m, exp_samples: [{labels: '{alertname="DecantUpgradesUnread"}', value: 1}]}

  - name: blocked, on both replicas, until it clears
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_blocked_seconds{pod="a", reason="stalled"}', values: 0+60x39 0}
      - {series: 'decant_blocked_seconds{pod="b", reason="stalled"}', values: 0+60x39 0}
    promql_expr_test:
      - {expr: *firing , eval_time: 29m, exp_samples: []}
      - {expr: *firing , eval_time: 31m, exp_samples: [{labels: '{alertname="DecantBlockedTooLong", reason="stalled"}', value: 1}]}
      - {expr: *firing , eval_time: 40m, exp_samples: []}

  - name: a throttle that is briefly at its floor, and later most of the time
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_upgrades_throttled{cause="floor"}', values: 0+0x9 1 1 1 0+0x11 1+0x7 0 1+0x10 0+0x15}
      - {series: 'decant_upgrades_throttled{cause="lowered"}', values: 1+0x60}
    promql_expr_test:
      - {expr: *firing , eval_time: 22m, exp_samples: []}
      - {expr: *firing , eval_time: 43m, exp_samples: [{labels: '{alertname="DecantThrottleAtFloor"}', value: 1}]}
      - {expr: *firing , eval_time: 55m, exp_samples: []}

  - name: a window may stay closed, and a queue may last a day
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_blocked_seconds{reason="window"}', values: 500000+60x20}
      - {series: 'decant_blocked_seconds{reason="in-progress"}', values: 85800+60x20}
    promql_expr_test:
      - {expr: *firing , eval_time: 9m, exp_samples: []}
      - {expr: *firing , eval_time: 11m, exp_samples: [{labels: '{alertname="DecantBlockedTooLong", reason="in-progress"}', value: 1}]}

  - name: a hold runs out that has no upgrade
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_hold_left_seconds{pod="a"}', values: 2400-60x19 Inf}
    promql_expr_test:
      - {expr: *firing , eval_time: 9m, exp_samples: []}
      - {expr: *firing , eval_time: 11m, exp_samples: [{labels: '{alertname="DecantHoldAboutToExpire"}', value: 1}]}
      - {expr: *firing , eval_time: 20m, exp_samples: []}

  - name: a hold runs out that only its upgrade knows of
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_deadline_left_seconds{trigger="hold"}', values: 2400-60x20}
    promql_expr_test:
      - {expr: *firing , eval_time: 9m, exp_samples: []}
      - {expr: *firing , eval_time: 11m, exp_samples: [{labels: '{alertname="DecantHoldAboutToExpire"}', value: 1}]}

  - name: a drain is short from the start, and counts once it has raised its alarm
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_deadline_left_seconds{trigger="drain"}', values: 900-60x15}
      - {series: 'decant_alarms{kind="deadline"}', values: 0+0x4 1 1}
    promql_expr_test:
      - {expr: *firing , eval_time: 4m, exp_samples: []}
      - {expr: *firing , eval_time: 5m, exp_samples: [{labels: '{alertname="DecantHoldAboutToExpire"}', value: 1}]}

  - name: renewals fail on one replica, and then on both
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_hooks_failing{pod="a"}', values: 1+0x10}
      - {series: 'decant_hooks_failing{pod="b"}', values: 0+0x4 1+0x5}
    promql_expr_test:
      - {expr: *firing , eval_time: 4m, exp_samples: []}
      - {expr: *firing , eval_time: 7m, exp_samples: [{labels: '{alertname="DecantHookFailing"}', value: 1}]}

  - name: a hold is lost
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_alarms{kind="hold-lost"}', values: 0 0 1}
      - {series: 'decant_alarms{kind="hold-failing"}', values: 1 1 1}
    promql_expr_test:
      - {expr: *firing , eval_time: 1m, exp_samples: []}
      - {expr: *firing , eval_time: 2m, exp_samples: [{labels: '{alertname="DecantHoldLost"}', value: 1}]}

  - name: one guard hangs, then both, while their metrics are served
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_enabled{pod="a"}', values: 1+0x60}
      - {series: 'decant_guard_up{pod="a"}', values: 1 0+0x20}
      - {series: 'decant_guard_up{pod="b"}', values: 1+0x9 0+0x4 1}
    promql_expr_test:
      - {expr: *firing , eval_time: 11m, exp_samples: []}
      - {expr: *firing , eval_time: 13m, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="probe"}', value: 1}]}
      - {expr: *firing , eval_time: 15m, exp_samples: []}

  - name: the workers are gone, and their guard with them
    interval: 1m
    input_series:
      - {series: 'decant_guard_enabled{pod="a"}', values: 1 stale}
      - {series: 'decant_guard_up{pod="a"}', values: 1 stale}
      - {series: 'decant_worker_polling{pod="a"}', values: 1 stale}
    promql_expr_test:
      - {expr: *firing , eval_time: 2m, exp_samples: []}
      - {expr: *firing , eval_time: 4m, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="probe"}', value: 1}]}
      - {expr: *firing , eval_time: 2h, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="probe"}', value: 1}, {labels: '{alertname="DecantNoWorker"}', value: 1}]}

  - name: workers are gone that had no guard
    interval: 1m
    input_series:
      - {series: 'decant_guard_enabled{pod="a"}', values: 0 stale}
    promql_expr_test:
      - {expr: *firing , eval_time: 10m, exp_samples: [{labels: '{alertname="DecantNoWorker"}', value: 1}]}

  - name: the guard is turned off
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_enabled{pod="a"}', values: 1 stale}
      - {series: 'decant_guard_up{pod="a"}', values: 1 stale}
      - {series: 'decant_guard_enabled{pod="b"}', values: _ 0+0x30}
    promql_expr_test:
      - {expr: *firing , eval_time: 10m, exp_samples: []}

  - name: a decision hangs while the probe is answered
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_enabled{pod="a"}', values: 1+0x60}
      - {series: 'decant_guard_up{pod="a"}', values: 1+0x60}
      - {series: 'decant_guard_decisions_total{decision="late"}', values: 0+0x4 1+0x30}
      - {series: 'decant_guard_decisions_total{decision="refused"}', values: 0+9x30}
    promql_expr_test:
      - {expr: *firing , eval_time: 4m, exp_samples: []}
      - {expr: *firing , eval_time: 5m, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="evictions"}', value: 1}]}
      - {expr: *firing , eval_time: 16m, exp_samples: []}

  - name: the API server lets a first eviction through, and later a second
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_enabled{pod="a"}', values: 1+0x60}
      - {series: 'decant_guard_up{pod="a"}', values: 1+0x60}
      - {series: 'up{job="apiserver", instance="x"}', values: 1+0x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="x", name="decant-guard.decant.svc"}', values: _x15 1+0x19 2+0x20}
    promql_expr_test:
      - {expr: *firing , eval_time: 14m, exp_samples: []}
      - {expr: *firing , eval_time: 15m, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="evictions"}', value: 1}]}
      - {expr: *firing , eval_time: 30m, exp_samples: []}
      - {expr: *firing , eval_time: 35m, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="evictions"}', value: 1}]}
      - {expr: *firing , eval_time: 50m, exp_samples: []}

  - name: a new Prometheus meets old failures, and those of another webhook
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_enabled{pod="a"}', values: 1+0x60}
      - {series: 'decant_guard_up{pod="a"}', values: 1+0x60}
      - {series: 'up{job="apiserver", instance="x"}', values: 1+0x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="x", name="decant-guard.decant.svc"}', values: 7+0x30}
      - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver", instance="x", name="other"}', values: _x15 1+1x15}
    promql_expr_test:
      - {expr: *firing , eval_time: 5m, exp_samples: []}
      - {expr: *firing , eval_time: 20m, exp_samples: []}

  - name: the API server refuses evictions for the guard, and then for want of it
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_enabled{pod="a"}', values: 1+0x60}
      - {series: 'decant_guard_up{pod="a"}', values: 1+0x60}
      - {series: 'apiserver_admission_webhook_rejection_count{name="decant-guard.decant.svc", error_type="no_error"}', values: 1+9x20}
      - {series: 'apiserver_admission_webhook_rejection_count{name="decant-guard.decant.svc", error_type="calling_webhook_error"}', values: _x10 1+9x10}
    promql_expr_test:
      - {expr: *firing , eval_time: 9m, exp_samples: []}
      - {expr: *firing , eval_time: 12m, exp_samples: [{labels: '{alertname="DecantGuardDown", evidence="evictions"}', value: 1}]}

  - name: the certificate enters its last week, and is renewed
    interval: 1m
    input_series:
      - *polling
      - *read
      - {series: 'decant_guard_certificate_expiry_timestamp_seconds{pod="a"}', values: 605400+0x29 9000000}
    promql_expr_test:
      - {expr: *firing , eval_time: 20m, exp_samples: []}
      - {expr: *firing , eval_time: 28m, exp_samples: [{labels: '{alertname="DecantGuardCertificateExpiring"}', value: 1}]}
      - {expr: *firing , eval_time: 30m, exp_samples: []}
