# For `promtool test rules`. Every series is healthy for half an hour, and then goes wrong.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="jagrank"}', values: 1x30 0x30 }
    alert_rule_test:
      - { alertname: JagrankDown, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: jagrank, severity: critical }
            exp_annotations: { summary: The server does not answer scrapes. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_store_bytes', values: 30x30 40x30 }
      - { series: 'jagrank_store_free_bytes', values: 70x30 60x30 }
    alert_rule_test:
      - { alertname: JagrankStoreLarge, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankStoreLarge
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The store is short of room to rewrite itself. Add room, or set --keep-impressions." }

  - interval: 1m
    input_series:
      - { series: 'jagrank_device_fault', values: 0x30 1x30 }
    alert_rule_test:
      - { alertname: JagrankDeviceFault, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankDeviceFault
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: The device fails or hangs. Restart the server. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_requests_total{route="/v1/rank", status="200"}', values: 0+1000x30 31000+1000x30 }
      - { series: 'jagrank_requests_total{route="/v1/rank", status="503"}', values: 0+5x30 170+20x30 }
      - { series: 'jagrank_requests_total{route="/v1/rank", status="422"}', values: 0+100x30 3100+100x30 }
      - { series: 'jagrank_requests_total{route="/health/ready", status="503"}', values: 0+100x30 3100+100x30 }
    alert_rule_test:
      - { alertname: JagrankErrors, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankErrors
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Over 1% of requests fail or time out. Check the store and the log. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_requests_total{route="/v1/rank", status="200"}', values: 0+1000x30 31000+1000x30 }
      - { series: 'jagrank_requests_total{route="/v1/rank", status="429"}', values: 0+5x30 170+20x30 }
    alert_rule_test:
      - { alertname: JagrankOverloaded, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankOverloaded
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Over 1% of requests meet a full queue. Add replicas. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_request_seconds_bucket{le="0.25"}', values: 0+995x30 30800+950x30 }
      - { series: 'jagrank_request_seconds_bucket{le="0.5"}', values: 0+1000x30 31000+1000x30 }
      - { series: 'jagrank_request_seconds_bucket{le="+Inf"}', values: 0+1000x30 31000+1000x30 }
    alert_rule_test:
      - { alertname: JagrankSlow, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: The 99th percentile is over 250 ms. See which stage grew. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_embedding_cache_wait_seconds_total', values: 0+6x30 198+18x30 }
    alert_rule_test:
      - { alertname: JagrankCacheStalls, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankCacheStalls
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Compute waits for rows over 20% of the time. Raise --cache-rows. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_items_total', values: 0+100x30 3100+100x30 }
      - { series: 'jagrank_unknown_items_total', values: 0+15x30 480+30x30 }
    alert_rule_test:
      - { alertname: JagrankUnknownItems, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankUnknownItems
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Over 20% of the items sent are unknown. Check the ids or retrain. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_request_seconds_count', values: 0+100x30 3100+100x30 }
      - { series: 'jagrank_empty_histories_total', values: 0+40x30 1270+70x30 }
    alert_rule_test:
      - { alertname: JagrankEmptyHistories, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankEmptyHistories
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Most rankings have no history. Check that events arrive. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_model_version{instance="a"}', values: 1x30 2x30 }
      - { series: 'jagrank_model_version{instance="b"}', values: 1x30 1x30 }
    alert_rule_test:
      - { alertname: JagrankVersionsDiffer, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankVersionsDiffer
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Replicas serve different versions. Check their model folders. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_model_age_seconds', values: 2589300+60x60 }
    alert_rule_test:
      - { alertname: JagrankModelOld, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankModelOld
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations: { summary: The model is over 30 days old. Retrain. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_candidates_total', values: 0+100x30 3100+100x30 }
      - { series: 'jagrank_unknown_candidates_total', values: 0+40x30 1270+70x30 }
    alert_rule_test:
      - { alertname: JagrankUnknownCandidates, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankUnknownCandidates
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Most candidates are unknown. Check the ids and that impressions arrive. }

  # The rankings end after an hour too, and a site with no visitors shows nothing.
  - interval: 1m
    input_series:
      - { series: 'jagrank_impression_age_seconds', values: 1x30 60+60x59 }
      - { series: 'jagrank_request_seconds_count', values: 0+100x60 6000x29 }
    alert_rule_test:
      - { alertname: JagrankImpressionsStopped, eval_time: 30m, exp_alerts: [] }
      - { alertname: JagrankImpressionsStopped, eval_time: 90m, exp_alerts: [] }
      - alertname: JagrankImpressionsStopped
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Rankings go on but no impressions arrive. The counters are going stale. }

  - interval: 1m
    input_series:
      - { series: 'jagrank_store_fault', values: 0x30 1x30 }
    alert_rule_test:
      - { alertname: JagrankStoreFault, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankStoreFault
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: The store fails. The server's log has the cause. }

  - interval: 5m
    input_series:
      - { series: 'jagrank_version_shown_total', values: 0+1000x340 }
      - { series: 'jagrank_version_labels_total', values: 0+100x312 31250+50x27 }
    alert_rule_test:
      - { alertname: JagrankClickRateFalling, eval_time: 26h, exp_alerts: [] }
      - alertname: JagrankClickRateFalling
        eval_time: 28h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Labels for each item shown are 30% below yesterday's. Check the version and the events. }

  - interval: 5m
    input_series:
      - { series: 'jagrank_version_calibration', values: 1.1x6 2x6 }
      - { series: 'jagrank_version_auc', values: 0.7x13 }
    alert_rule_test:
      - { alertname: JagrankCalibrationLost, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankCalibrationLost
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Predictions no longer match the labels. Check the events or retrain. }

  - interval: 5m
    input_series:
      - { series: 'jagrank_feature_values_total{feature="price", state="sent"}', values: 0+1000x14 }
      - { series: 'jagrank_feature_values_total{feature="price", state="missing"}', values: 0x6 1000+1000x7 }
    alert_rule_test:
      - { alertname: JagrankFeatureChanged, eval_time: 30m, exp_alerts: [] }
      - alertname: JagrankFeatureChanged
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, feature: price }
            exp_annotations: { summary: A request feature has stopped arriving or has left its range. Check the caller. }
