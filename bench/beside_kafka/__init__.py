"""Measures shardlog beside Apache Kafka on this host, and prints Markdown tables.

Under a workload of `shardlog bench`, the brokers share one core and take turns; the load
runs on another. Kafka gets the newest JVM found, its compiler threads on the load's core
and free of charge, a warm-up until they are quiet and, as a lone broker, the better of
two thread settings. `speed` stands for the workloads that produce and consume, and
`features` for those of groups, transactions and compaction. `idle` watches a broker start
and do nothing. `failover` stops each of three brokers under Kafka's Java producer, with
every core open to all. `partitions`, `stock`, `shards`, `disturbance`, `moves`,
`growth` and `memory` are studies with a table each, which docs/bench.md describes.

Trust only ratios from one run, on a host that is otherwise idle.
"""
