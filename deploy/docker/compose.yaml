# Three brokers that keep their own metadata:
#
#   docker compose up --build
#
# Clients on this host use 127.0.0.1:9092, and those in the compose network broker-1:19092. The
# status pages are on 127.0.0.1:9644 to 9646.
name: shardlog

x-broker: &broker
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  restart: unless-stopped
  # For handing every leadership over, and syncing every log.
  stop_grace_period: 2m
  read_only: true
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    - seccomp=./seccomp.json
  ulimits:
    memlock: -1
    nofile: 262144

x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@broker-1:19093,2@broker-2:19093,3@broker-3:19093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:19093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

services:
  broker-1:
    <<: *broker
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-1:19092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: ["broker-1:/var/lib/shardlog"]

  broker-2:
    <<: *broker
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-2:19092,HOST://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9645:9644"]
    volumes: ["broker-2:/var/lib/shardlog"]

  broker-3:
    <<: *broker
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-3:19092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9646:9644"]
    volumes: ["broker-3:/var/lib/shardlog"]

volumes:
  broker-1:
  broker-2:
  broker-3:
