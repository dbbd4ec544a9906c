// The sarama driver. It keeps sarama's default Kafka release, and so its older request versions.

package main

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

type saramaDriver struct{ bootstrap []string }

func (d saramaDriver) client(config *sarama.Config) sarama.Client {
	return must(sarama.NewClient(d.bootstrap, config))
}

func (d saramaDriver) admin() sarama.ClusterAdmin {
	return must(sarama.NewClusterAdminFromClient(d.client(sarama.NewConfig())))
}

func (d saramaDriver) create(partitions int32, topics []string) {
	admin := d.admin()
	for _, topic := range topics {
		check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1}, false))
	}
}

func (d saramaDriver) delete(topics []string) {
	admin := d.admin()
	for _, topic := range topics {
		check(admin.DeleteTopic(topic))
	}
}

func (d saramaDriver) list() {
	for name, topic := range must(d.admin().ListTopics()) {
		fmt.Println(name, topic.NumPartitions)
	}
}

func (d saramaDriver) produce(codec string, records []record) {
	config := sarama.NewConfig()
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1

	var sent []*sarama.ProducerMessage
	for _, r := range records {
		out := &sarama.ProducerMessage{Topic: r.topic, Partition: r.partition, Timestamp: r.timestamp}
		out.Key, out.Value = sarama.ByteEncoder(r.key), sarama.ByteEncoder(r.value)
		for _, h := range r.headers {
			out.Headers = append(out.Headers, sarama.RecordHeader{Key: []byte(h.name), Value: h.value})
		}
		sent = append(sent, out)
	}
	check(must(sarama.NewSyncProducerFromClient(d.client(config))).SendMessages(sent))
	for _, out := range sent {
		fmt.Println(out.Offset)
	}
}

func (d saramaDriver) consume(onlyCommitted bool, topics []string) {
	config := sarama.NewConfig()
	if onlyCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	config.Consumer.Return.Errors = true
	// Each partition's first fetch waits behind an empty one for those that have been read.
	config.Consumer.MaxWaitTime = 10 * time.Millisecond
	client := d.client(config)
	consumer := must(sarama.NewConsumerFromClient(client))
	for _, topic := range topics {
		for _, partition := range must(client.Partitions(topic)) {
			start := must(client.GetOffset(topic, partition, sarama.OffsetOldest))
			end := must(client.GetOffset(topic, partition, sarama.OffsetNewest))
			printMessages(must(consumer.ConsumePartition(topic, partition, start)), start, end)
		}
	}
}

func printMessages(partition sarama.PartitionConsumer, next, end int64) {
	for next < end {
		select {
		case err := <-partition.Errors():
			panic(err)
		case in := <-partition.Messages():
			r := record{in.Topic, in.Partition, in.Offset, in.Timestamp, in.Key, in.Value, nil}
			for _, h := range in.Headers {
				r.headers = append(r.headers, header{string(h.Key), h.Value})
			}
			r.print()
			next = in.Offset + 1
		}
	}
	check(partition.Close())
}
