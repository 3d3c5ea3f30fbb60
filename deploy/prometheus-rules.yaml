# Example alerting rules. They expect every CityPro process to be scraped under the job `citypro`.
groups:
  - name: citypro
    rules:
      - alert: CityProDown
        expr: up{job="citypro"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: CityProRowsLost
        expr: increase(citypro_core_missing_rows_total[15m]) > increase(citypro_core_recovered_rows_total[15m])
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Rows of {{ $labels.feed }} were accepted by an edge, and never came" }
      - alert: CityProFailing
        expr: citypro_core_faults > 0
        labels: { severity: critical }
        annotations: { summary: "The core reports {{ $labels.kind }}; see the platform's alerts" }
      - alert: CityProNoCoordinator
        expr: sum(citypro_cep_coordinator) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No worker places rules" }
      - alert: CityProRulesBehind
        expr: citypro_cep_backlog_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Rules on {{ $labels.instance }} are over a minute behind; add a worker" }
      - alert: CityProRulesDegraded
        expr: citypro_cep_rules_degraded > 0
        labels: { severity: warning }
        annotations: { summary: "Rules on {{ $labels.instance }} may miss results; see the Rules page" }
      - alert: CityProEdgeCannotSend
        expr: min_over_time(citypro_edge_backlog_rows[10m]) > 0 and deriv(citypro_edge_cache_bytes[10m]) > 10000
        labels: { severity: warning }
        annotations: { summary: "Edge {{ $labels.edge }} is piling up rows of {{ $labels.feed }}" }
      - alert: CityProRowsRefused
        expr: >-
          sum without (outcome) (rate(citypro_edge_rows_total{outcome="refused"}[15m]))
          / sum without (outcome) (rate(citypro_edge_rows_total[15m])) > 0.05
        labels: { severity: warning }
        annotations: { summary: "Over 5% of the rows of {{ $labels.feed }} break its contract" }
      - alert: CityProSlotHoldsLog
        expr: citypro_edge_retained_bytes > 5e9
        labels: { severity: warning }
        annotations: { summary: "The replication slot of {{ $labels.feed }} holds over 5 GB of its agency's log" }
      - alert: CityProFileDamaged
        expr: citypro_core_damaged_files > 0
        labels: { severity: warning }
        annotations: { summary: "Stored files of {{ $labels.feed }} are damaged; see the Feeds page" }
      - alert: CityProForgedMessages
        expr: increase(citypro_rejected_messages_total{reason!="replayed"}[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "Messages on {{ $labels.topic }} were rejected as {{ $labels.reason }}" }
