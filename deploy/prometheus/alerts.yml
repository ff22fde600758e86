groups:
  - name: tensorkeep
    rules:
      - alert: TensorkeepFillingUp
        # An hour's mean, since each save takes room that retention then gives back.
        expr: >
          avg_over_time(tensorkeep_free_bytes[1h]) < 0.1 * (tensorkeep_free_bytes + tensorkeep_stored_bytes)
          or tensorkeep_free_bytes < 86400 * deriv(tensorkeep_stored_bytes[6h])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is nine tenths full, or will be full within a day"

      - alert: TensorkeepQuotaFillingUp
        # The trash gives way to saves.
        expr: >
          tensorkeep_project_stored_bytes - tensorkeep_project_trash_bytes
          > 0.9 * tensorkeep_project_quota_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Project {{ $labels.project }} has used nine tenths of its quota"

      - alert: TensorkeepNoRecentCheckpoint
        # For a run that saved several times today. One that has simply finished fires it too, for a day.
        expr: >
          tensorkeep_last_checkpoint_age_seconds > 2 * 3600
          and resets(tensorkeep_last_checkpoint_age_seconds[1d]) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.project }}/{{ $labels.run }} has not saved for two hours"

      - alert: TensorkeepStalledWriter
        expr: tensorkeep_upload_age_seconds > 600 and changes(tensorkeep_upload_stored_bytes[10m]) == 0
        labels: {severity: warning}
        annotations:
          summary: "A save of {{ $labels.project }}/{{ $labels.run }} stands still; `tensorkeep uploads` names the writer"

      - alert: TensorkeepDamage
        expr: tensorkeep_damaged_checkpoints > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged checkpoints; `tensorkeep ls` names them"

      - alert: TensorkeepNotReady
        expr: tensorkeep_ready == 0 or up{job="tensorkeep"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or cannot use its catalog or its disk"
