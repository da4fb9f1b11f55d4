# Scrapes a flow that runs with `--listen 9464`. The alert WeirDown expects the job to be called weir.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["127.0.0.1:9464"]
    # For a flow with WEIR_LISTEN_TOKEN:
    # authorization:
    #   credentials_file: weir-token
