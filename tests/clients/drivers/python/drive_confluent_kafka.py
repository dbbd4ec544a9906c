"""Drives confluent-kafka, which brings a current librdkafka."""

import select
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
from lines import Record, parse, print_record, read_records, run
from members import COMMIT_INTERVAL_MS, HEARTBEAT_INTERVAL_MS, serve_members

ASSIGNORS = {"eager": "range", "cooperative": "cooperative-sticky"}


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

    def consume(self, isolation, *topics):
        # The library insists on a group id, even where it assigns partitions and commits nothing.
        unused_group = {"group.id": "unused", "enable.auto.commit": False}
        strict = {"check.crcs": True, "auto.offset.reset": "error"}
        consumer = Consumer(
            self.settings
            | unused_group
            | strict
            | {"enable.partition.eof": True, "isolation.level": isolation}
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

    def secure(
        self,
        trust: str,
        identity: str,
        sasl_bootstrap: str,
        token_url: str,
        user: str,
        password: str,
    ) -> None:
        tls = self.settings | {"security.protocol": "SSL", "ssl.ca.location": trust}
        sasl = tls | {
            "security.protocol": "SASL_SSL",
            "bootstrap.servers": sasl_bootstrap,
        }
        mutual = {"ssl.certificate.location": identity, "ssl.key.location": identity}
        by_password = {"sasl.username": user, "sasl.password": password}
        by_token = {
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": token_url,
            "sasl.oauthbearer.client.id": user,
            "sasl.oauthbearer.client.secret": password,
        }
        producers = [Producer(tls | mutual), Producer(sasl | by_token)] + [
            Producer(sasl | by_password | {"sasl.mechanism": mechanism})
            for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
        ]
        while True:
            for producer in producers:
                producer.produce(
                    "secure",
                    user,
                    on_delivery=lambda error, _: error and sys.exit(str(error)),
                )
                producer.flush()
            if select.select([sys.stdin], [], [], 0.05)[0]:
                return

    def members(self):
        serve_members(self.run_member)

    def run_member(self, member):
        settings = self.settings | {
            "group.id": member.group,
            "auto.commit.interval.ms": COMMIT_INTERVAL_MS,
            "auto.offset.reset": "earliest",
        }
        if member.protocol == "consumer":
            settings["group.protocol"] = "consumer"
        else:
            settings["partition.assignment.strategy"] = ASSIGNORS[member.protocol]
            settings["session.timeout.ms"] = member.session_ms
            settings["heartbeat.interval.ms"] = HEARTBEAT_INTERVAL_MS
        if member.is_static:
            settings["group.instance.id"] = member.name
        if member.subscription.startswith("^"):
            settings["topic.metadata.refresh.interval.ms"] = 500

        consumer = Consumer(settings)
        consumer.subscribe(
            [member.subscription],
            on_assign=lambda _, partitions: member.report("assigned", partitions),
            on_revoke=lambda _, partitions: member.report("revoked", partitions),
            on_lost=lambda _, partitions: member.report("lost", partitions),
        )
        while not member.is_leaving:
            message = consumer.poll(0.2)
            if message is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            member.report_read(message.topic(), message.partition(), message.offset())
        consumer.close()

    def transact(self):
        transactors = {}
        for line in sys.stdin:
            step, name, *rest = line.split()
            try:
                if step == "open":
                    transactors[name] = Transactor(self.settings, *rest)
                else:
                    getattr(transactors[name], step)(*rest)
                print("ok", flush=True)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._FENCED:
                    raise
                print("fenced", flush=True)


class Transactor:
    """A transactional producer, and the consumer whose offsets it sends."""

    def __init__(self, settings, transactional_id, group=None, topic=None):
        self.producer = Producer(
            settings
            | {"transactional.id": transactional_id, "transaction.timeout.ms": 600_000}
        )
        self.producer.init_transactions()
        self.begin = self.producer.begin_transaction
        self.commit = self.producer.commit_transaction
        self.abort = self.producer.abort_transaction
        if group:
            manual = {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
            self.consumer = Consumer(settings | manual | {"group.id": group})
            self.consumer.subscribe([topic])

    def write(self, *fields):
        record = parse(" ".join(fields))
        errors = []
        self.producer.produce(
            record.topic,
            partition=record.partition,
            timestamp=record.timestamp,
            key=record.key,
            value=record.value,
            headers=record.headers,
            on_delivery=lambda error, _: errors.append(error),
        )
        self.producer.flush()
        if errors[0]:
            raise KafkaException(errors[0])

    def take(self):
        message = self.consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        after = TopicPartition(
            message.topic(), message.partition(), message.offset() + 1
        )
        self.producer.send_offsets_to_transaction(
            [after], self.consumer.consumer_group_metadata()
        )


run(Driver)
