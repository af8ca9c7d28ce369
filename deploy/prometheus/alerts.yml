groups:
  - name: jagrank
    rules:
      - alert: JagrankDown
        expr: up{job="jagrank"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: The server does not answer scrapes. }

      - alert: JagrankDeviceFault
        expr: jagrank_device_fault == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: The device fails or hangs. Restart the server. }

      - alert: JagrankStoreFault
        expr: jagrank_store_fault == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: The store fails. The server's log has the cause. }

      - alert: JagrankStoreLarge
        expr: jagrank_store_bytes > jagrank_store_free_bytes / 2
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The store is short of room to rewrite itself. Add room, or set --keep-impressions." }

      - alert: JagrankErrors
        expr: >
          sum(rate(jagrank_requests_total{route=~"/v[12]/.*", status=~"5.."}[5m]))
          / sum(rate(jagrank_requests_total{route=~"/v[12]/.*"}[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: Over 1% of requests fail or time out. Check the store and the log. }

      - alert: JagrankOverloaded
        expr: >
          sum(rate(jagrank_requests_total{route=~"/v[12]/.*", status="429"}[5m]))
          / sum(rate(jagrank_requests_total{route=~"/v[12]/.*"}[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Over 1% of requests meet a full queue. Add replicas. }

      - alert: JagrankSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(jagrank_request_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations: { summary: The 99th percentile is over 250 ms. See which stage grew. }

      - alert: JagrankCacheStalls
        expr: rate(jagrank_embedding_cache_wait_seconds_total[5m]) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Compute waits for rows over 20% of the time. Raise --cache-rows. }

      - alert: JagrankUnknownItems
        expr: sum(rate(jagrank_unknown_items_total[15m])) / sum(rate(jagrank_items_total[15m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Over 20% of the items sent are unknown. Check the ids or retrain. }

      - alert: JagrankUnknownCandidates
        expr: sum(rate(jagrank_unknown_candidates_total[15m])) / sum(rate(jagrank_candidates_total[15m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Most candidates are unknown. Check the ids and that impressions arrive. }

      # Each server sees all of the store's impressions, and one that has just started knows least.
      - alert: JagrankImpressionsStopped
        expr: max(jagrank_impression_age_seconds) > 600 and sum(rate(jagrank_request_seconds_count[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Rankings go on but no impressions arrive. The counters are going stale. }

      - alert: JagrankEmptyHistories
        expr: sum(rate(jagrank_empty_histories_total[15m])) / sum(rate(jagrank_request_seconds_count[15m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Most rankings have no history. Check that events arrive. }

      # Against the same hour of the day before, since click rates follow the clock.
      - alert: JagrankClickRateFalling
        expr: |
          sum(increase(jagrank_version_labels_total[1h])) / sum(increase(jagrank_version_shown_total[1h]))
            < 0.7 * sum(increase(jagrank_version_labels_total[1h] offset 1d))
              / sum(increase(jagrank_version_shown_total[1h] offset 1d))
          and sum(increase(jagrank_version_labels_total[1h] offset 1d)) > 200
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Labels for each item shown are 30% below yesterday's. Check the version and the events. }

      # Labels that land on the wrong items leave the average right, and show only in the AUC.
      - alert: JagrankCalibrationLost
        expr: avg(abs(ln(jagrank_version_calibration))) > 0.4 or avg(jagrank_version_auc) < 0.55
        labels: { severity: warning }
        annotations: { summary: Predictions no longer match the labels. Check the events or retrain. }

      - alert: JagrankFeatureChanged
        expr: |
          sum by (feature) (rate(jagrank_feature_values_total{state!="sent"}[10m]))
            / sum by (feature) (rate(jagrank_feature_values_total{state="sent"}[10m])) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations: { summary: A request feature has stopped arriving or has left its range. Check the caller. }

      - alert: JagrankVersionsDiffer
        expr: max(jagrank_model_version) != min(jagrank_model_version)
        for: 5m
        labels: { severity: warning }
        annotations: { summary: Replicas serve different versions. Check their model folders. }

      - alert: JagrankModelOld
        expr: max(jagrank_model_age_seconds) > 30 * 86400
        labels: { severity: info }
        annotations: { summary: The model is over 30 days old. Retrain. }
