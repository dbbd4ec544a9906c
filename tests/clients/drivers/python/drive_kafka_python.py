"""Drives kafka-python."""

from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from lines import Record, print_record, read_records, run


class Driver:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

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

    def consume(self, *topics):
        with closing(
            KafkaConsumer(bootstrap_servers=self.bootstrap, auto_offset_reset="none")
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


run(Driver)
