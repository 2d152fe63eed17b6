# A Prometheus on the platform's machine. Put your own addresses in: see docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: rootnode-server
    static_configs:
      - targets: ["127.0.0.1:7090"]
  - job_name: rootnode-gateway
    static_configs:
      - targets: ["127.0.0.1:7091"]
  - job_name: rootnode-agent
    # A student may own a lab host, so an agent is limited in size and to the names that are its own.
    body_size_limit: 1MB
    sample_limit: 100
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: rootnode_(agent_.*|ready|build_info|certificate_expiry_timestamp_seconds)
        action: keep
    static_configs:
      - targets: ["lab1.example.org:7092"]
