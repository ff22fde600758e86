global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tensorkeep
    scheme: https
    tls_config: {ca_file: /run/secrets/ca.pem, server_name: tensorkeep}
    authorization: {credentials_file: /run/prometheus-token/token}
    static_configs: [{targets: ["server:7471"]}]
