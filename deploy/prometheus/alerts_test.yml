# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: filling up, by level and by trend, and not while it is steady
    interval: 1m
    input_series:
      - {series: 'tensorkeep_free_bytes{instance="full"}', values: 5+0x400}
      - {series: 'tensorkeep_stored_bytes{instance="full"}', values: 95+0x400}
      - {series: 'tensorkeep_free_bytes{instance="growing"}', values: 900-1x400}
      - {series: 'tensorkeep_stored_bytes{instance="growing"}', values: 100+1x400}
      - {series: 'tensorkeep_free_bytes{instance="steady"}', values: 50+0x400}
      - {series: 'tensorkeep_stored_bytes{instance="steady"}', values: 50+0x400}
      - {series: 'tensorkeep_project_stored_bytes{project="near"}', values: 95+0x400}
      - {series: 'tensorkeep_project_quota_bytes{project="near"}', values: 100+0x400}
      - {series: 'tensorkeep_project_stored_bytes{project="far"}', values: 95+0x400}
      - {series: 'tensorkeep_project_trash_bytes{project="far"}', values: 45+0x400}
      - {series: 'tensorkeep_project_trash_bytes{project="near"}', values: 0+0x400}
      - {series: 'tensorkeep_project_quota_bytes{project="far"}', values: 100+0x400}
    alert_rule_test:
      - eval_time: 6h
        alertname: TensorkeepFillingUp
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: "full is nine tenths full, or will be full within a day"}
          - exp_labels: {severity: warning, instance: growing}
            exp_annotations: {summary: "growing is nine tenths full, or will be full within a day"}
      - eval_time: 1h
        alertname: TensorkeepQuotaFillingUp
        exp_alerts:
          - exp_labels: {severity: warning, project: near}
            exp_annotations: {summary: Project near has used nine tenths of its quota}

  - name: no recent checkpoint, for a run that stopped and not for a model pushed once
    interval: 1m
    input_series:
      - {series: 'tensorkeep_last_checkpoint_age_seconds{project="p",run="stopped"}', values: 0+60x29 0+60x29 0+60x200}
      - {series: 'tensorkeep_last_checkpoint_age_seconds{project="p",run="once"}', values: 0+60x260}
    alert_rule_test:
      - {eval_time: 170m, alertname: TensorkeepNoRecentCheckpoint, exp_alerts: []}
      - eval_time: 190m
        alertname: TensorkeepNoRecentCheckpoint
        exp_alerts:
          - exp_labels: {severity: warning, project: p, run: stopped}
            exp_annotations: {summary: p/stopped has not saved for two hours}

  - name: a stalled writer, and not a slow one
    interval: 1m
    input_series:
      - {series: 'tensorkeep_upload_age_seconds{project="p",run="stuck"}', values: 0+60x30}
      - {series: 'tensorkeep_upload_stored_bytes{project="p",run="stuck"}', values: 0+100x5 500+0x25}
      - {series: 'tensorkeep_upload_age_seconds{project="p",run="slow"}', values: 0+60x30}
      - {series: 'tensorkeep_upload_stored_bytes{project="p",run="slow"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: TensorkeepStalledWriter, exp_alerts: []}
      - eval_time: 20m
        alertname: TensorkeepStalledWriter
        exp_alerts:
          - exp_labels: {severity: warning, project: p, run: stuck}
            exp_annotations: {summary: "A save of p/stuck stands still; `tensorkeep uploads` names the writer"}

  - name: damage, and a server that is not ready
    interval: 1m
    input_series:
      - {series: 'tensorkeep_damaged_checkpoints{instance="a"}', values: 0 0 1 1 1 1}
      - {series: 'tensorkeep_ready{instance="a"}', values: 1 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: TensorkeepDamage, exp_alerts: []}
      - eval_time: 2m
        alertname: TensorkeepDamage
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has damaged checkpoints; `tensorkeep ls` names them"}
      - {eval_time: 3m, alertname: TensorkeepNotReady, exp_alerts: []}
      - eval_time: 5m
        alertname: TensorkeepNotReady
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a is down, or cannot use its catalog or its disk"}
