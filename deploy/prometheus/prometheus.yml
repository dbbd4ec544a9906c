# Scrapes one cluster. List every node, controllers too, and give each cluster a job of its own
# whose name begins with "shardlog". A node on another host needs a status.listener there.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: shardlog
    static_configs:
      - targets: ["127.0.0.1:9644"]
