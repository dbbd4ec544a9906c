"""Drives kafka-python."""

from contextlib import closing

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
)
from lines import Record, print_record, read_records, run
from members import COMMIT_INTERVAL_MS, HEARTBEAT_INTERVAL_MS, serve_members


class Driver:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap.split(",")

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.bootstrap))

    def create(self, partitions, *topics):
        with self.admin() as admin:
            admin.create_topics(
                {name: {"num_partitions": int(partitions)} for name in topics}
            )

    def delete(self, *topics):
        with self.admin() as admin:
            admin.delete_topics(list(topics))

    def list(self):
        with self.admin() as admin:
            for topic in admin.describe_topics():
                print(topic["name"], len(topic["partitions"]))

    def produce(self, codec):
        compression = None if codec == "none" else codec
        with closing(
            KafkaProducer(
                bootstrap_servers=self.bootstrap, compression_type=compression
            )
        ) as producer:
            sent = [
                producer.send(
                    r.topic, r.value, r.key, r.headers, r.partition, r.timestamp
                )
                for r in read_records()
            ]
            for future in sent:
                print(future.get().offset)

    def consume(self, isolation, *topics):
        with closing(
            KafkaConsumer(
                bootstrap_servers=self.bootstrap,
                auto_offset_reset="none",
                isolation_level=isolation,
            )
        ) as consumer:
            partitions = [
                TopicPartition(t, index)
                for t in topics
                for index in consumer.partitions_for_topic(t)
            ]
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            ends = consumer.end_offsets(partitions)
            while any(
                consumer.position(partition) < end for partition, end in ends.items()
            ):
                for records in consumer.poll(timeout_ms=1000).values():
                    for r in records:
                        print_record(
                            Record(
                                r.topic,
                                r.partition,
                                r.offset,
                                r.timestamp,
                                r.key,
                                r.value,
                                r.headers,
                            )
                        )

    def members(self):
        serve_members(self.run_member)

    def run_member(self, member):
        consumer = KafkaConsumer(
            bootstrap_servers=self.bootstrap,
            group_id=member.group,
            session_timeout_ms=member.session_ms,
            heartbeat_interval_ms=HEARTBEAT_INTERVAL_MS,
            auto_commit_interval_ms=COMMIT_INTERVAL_MS,
            auto_offset_reset="earliest",
        )
        with closing(consumer):
            consumer.subscribe([member.subscription], listener=Listener(member))
            while not member.is_leaving:
                for records in consumer.poll(timeout_ms=200).values():
                    for r in records:
                        member.report_read(r.topic, r.partition, r.offset)
            # Closing does not call the listener.
            member.report("revoked", consumer.assignment())


class Listener(ConsumerRebalanceListener):
    def __init__(self, member):
        self.member = member

    def on_partitions_assigned(self, assigned):
        self.member.report("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        self.member.report("revoked", revoked)

    def on_partitions_lost(self, lost):
        self.member.report("lost", lost)


run(Driver)
