"""Drives confluent-kafka, which brings a current librdkafka."""

import sys

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic
from lines import Record, print_record, read_records, run


class Driver:
    def __init__(self, bootstrap):
        self.settings = {"bootstrap.servers": bootstrap}

    def create(self, partitions, *topics):
        admin = AdminClient(self.settings)
        for created in admin.create_topics(
            [NewTopic(name, int(partitions)) for name in topics]
        ).values():
            created.result()

    def delete(self, *topics):
        admin = AdminClient(self.settings)
        for deleted in admin.delete_topics(list(topics)).values():
            deleted.result()

    def list(self):
        for name, topic in AdminClient(self.settings).list_topics().topics.items():
            print(name, len(topic.partitions))

    def produce(self, codec):
        producer = Producer(
            self.settings | {"compression.type": codec, "enable.idempotence": True}
        )
        records = read_records()
        reports = {}
        for index, record in enumerate(records):
            producer.produce(
                record.topic,
                partition=record.partition,
                timestamp=record.timestamp,
                key=record.key,
                value=record.value,
                headers=record.headers,
                on_delivery=lambda error, message, index=index: reports.update(
                    {index: (error, message)}
                ),
            )
        producer.flush()
        for _, (error, message) in sorted(reports.items()):
            if error:
                sys.exit(str(error))
            print(message.offset())

    def consume(self, *topics):
        # The library insists on a group id, even where it assigns partitions and commits nothing.
        unused_group = {"group.id": "unused", "enable.auto.commit": False}
        strict = {"check.crcs": True, "auto.offset.reset": "error"}
        consumer = Consumer(
            self.settings | unused_group | strict | {"enable.partition.eof": True}
        )
        unread = {
            (topic, index)
            for topic in topics
            for index in consumer.list_topics(topic).topics[topic].partitions
        }
        consumer.assign(
            [TopicPartition(topic, index, OFFSET_BEGINNING) for topic, index in unread]
        )
        while unread:
            message = consumer.poll()
            place = (message.topic(), message.partition())
            if not message.error():
                contents = (message.key(), message.value(), message.headers() or [])
                print_record(
                    Record(*place, message.offset(), message.timestamp()[1], *contents)
                )
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(place)
            else:
                raise KafkaException(message.error())
        consumer.close()


run(Driver)
