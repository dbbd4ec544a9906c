// The franz-go driver.

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franzDriver struct{ bootstrap []string }

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func (d franzDriver) options(own ...kgo.Opt) []kgo.Opt {
	return append(own, kgo.SeedBrokers(d.bootstrap...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(100*time.Millisecond))
}

func (d franzDriver) client(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(d.options(options...)...))
}

func (d franzDriver) admin() *kadm.Client {
	return kadm.NewClient(d.client())
}

func (d franzDriver) create(partitions int32, topics []string) {
	check(must(d.admin().CreateTopics(context.Background(), partitions, -1, nil, topics...)).Error())
}

func (d franzDriver) delete(topics []string) {
	check(must(d.admin().DeleteTopics(context.Background(), topics...)).Error())
}

func (d franzDriver) list() {
	for name, topic := range must(d.admin().ListTopics(context.Background())) {
		fmt.Println(name, len(topic.Partitions))
	}
}

func (d franzDriver) produce(codec string, records []record) {
	client := d.client(kgo.ProducerBatchCompression(franzCodecs[codec]))
	defer client.Close()
	var sent []*kgo.Record
	for _, r := range records {
		sent = append(sent, r.toFranz())
	}
	check(client.ProduceSync(context.Background(), sent...).FirstErr())
	for _, out := range sent {
		fmt.Println(out.Offset)
	}
}

func (r record) toFranz() *kgo.Record {
	out := &kgo.Record{Topic: r.topic, Partition: r.partition, Timestamp: r.timestamp, Key: r.key, Value: r.value}
	for _, h := range r.headers {
		out.Headers = append(out.Headers, kgo.RecordHeader{Key: h.name, Value: h.value})
	}
	return out
}

func (d franzDriver) consume(onlyCommitted bool, topics []string) {
	ctx, admin := context.Background(), d.admin()
	starts, ends := must(admin.ListStartOffsets(ctx, topics...)), must(admin.ListEndOffsets(ctx, topics...))
	check(starts.Error())
	check(ends.Error())
	unfinished := 0
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > starts[end.Topic][end.Partition].Offset {
			unfinished++
		}
	})

	isolation := kgo.ReadUncommitted()
	if onlyCommitted {
		isolation = kgo.ReadCommitted()
	}
	client := d.client(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(isolation))
	defer client.Close()
	for unfinished > 0 {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for _, in := range fetches.Records() {
			r := record{in.Topic, in.Partition, in.Offset, in.Timestamp, in.Key, in.Value, nil}
			for _, h := range in.Headers {
				r.headers = append(r.headers, header{h.Key, h.Value})
			}
			r.print()
			if in.Offset+1 == ends[in.Topic][in.Partition].Offset {
				unfinished--
			}
		}
	}
}
