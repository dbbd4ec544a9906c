// What all the clients share: their topics, their options and their loops.

package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

type topic struct {
	name     string
	size     int32
	settings map[string]string
}

const largestBatchBytes = 200_000

var (
	// Of idempotent producers, and the input of the pipelines.
	plain = topic{"plain", 3, map[string]string{"internal.segment.bytes": "262144", "max.message.bytes": fmt.Sprint(largestBatchBytes)}}
	// Every transaction writes here, so that the final read tells how it ended.
	ledger = topic{"ledger", 3, map[string]string{"internal.segment.bytes": "65536"}}
	// Of both kinds of producer.
	table = topic{"table", 2, map[string]string{
		"cleanup.policy": "compact", "segment.ms": "2000", "min.cleanable.dirty.ratio": "0.01",
		"delete.retention.ms": fmt.Sprint(tombstoneLife.Milliseconds()),
	}}
	// The output of the pipelines.
	copies = topic{"copies", 2, map[string]string{"flush.messages": "1"}}
	topics = []topic{plain, ledger, table, copies}
)

const tombstoneLife = 5 * time.Second

func (t topic) partitions() (partitions []history.Partition) {
	for index := range t.size {
		partitions = append(partitions, history.Partition{Topic: t.name, Index: index})
	}
	return partitions
}

// A few values are too large for the journal, and a fifth of the table's are tombstones.
func (t topic) newRecord(random *rand.Rand) *kgo.Record {
	record := &kgo.Record{Topic: t.name, Partition: random.Int32N(t.size), Key: fmt.Append(nil, "key", random.IntN(20))}
	if t.name == table.name && random.IntN(5) == 0 {
		return record
	}
	record.Value = make([]byte, 1+random.IntN(100))
	if random.IntN(50) == 0 {
		record.Value = make([]byte, 10_000)
	}
	for place := range record.Value {
		record.Value[place] = byte(random.Uint32())
	}
	return record
}

func timeouts() []kgo.Opt {
	return []kgo.Opt{
		kgo.DialTimeout(time.Second),
		kgo.RequestTimeoutOverhead(requestTimeout),
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.MetadataMaxAge(3 * time.Second),
		kgo.DisableClientMetrics(),
	}
}

// A client for single requests, in versions that name topics.
func newProber(bootstrap string) *kgo.Client {
	versions := kversion.V3_9_0()
	versions.SetMaxKeyVersion(kmsg.DescribeQuorum.Int16(), 1)
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	return must(kgo.NewClient(append(timeouts(), kgo.SeedBrokers(bootstrap), kgo.MaxVersions(versions))...))
}

type workload struct {
	*cluster
	recorder  *recorder
	clientLog io.Writer
	// They stop in this order.
	writers, copiers, readers *crew
	random                    *rand.Rand
}

func (w *workload) newRandom() *rand.Rand { return rand.New(rand.NewPCG(w.random.Uint64(), 0)) }

func (w *workload) logger(name string) kgo.Logger {
	return kgo.BasicLogger(w.clientLog, kgo.LogLevelInfo, func() string { return fmt.Sprintf("%v %s ", now(), name) })
}

func (w *workload) clientOptions(name string, more ...kgo.Opt) []kgo.Opt {
	var seeds []string
	for _, broker := range w.brokers {
		seeds = append(seeds, broker.bootstrap())
	}
	return append(append(timeouts(),
		kgo.SeedBrokers(seeds...),
		kgo.ClientID(name),
		kgo.WithLogger(w.logger(name)),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProduceRequestTimeout(requestTimeout),
		kgo.ProducerBatchMaxBytes(largestBatchBytes/4),
		kgo.UnknownTopicRetries(-1),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	), more...)
}

func (w *workload) newClient(name string, more ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(w.clientOptions(name, more...)...))
}

// Counts a client's requests of one type, since its own retries hide what became of the earlier tries.
type tries struct {
	key   kmsg.Key
	count atomic.Int64
}

func (t *tries) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == t.key.Int16() {
		t.count.Add(1)
	}
}

// A crew is loops that stop together.
type crew struct {
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup
}

func newCrew() *crew {
	ctx, cancel := context.WithCancel(context.Background())
	return &crew{ctx: ctx, cancel: cancel}
}

// repeat rests between two steps, which bounds the rate.
func (c *crew) repeat(rest time.Duration, step func(context.Context)) {
	c.running.Go(func() {
		for step(c.ctx); pause(c.ctx, rest); {
			step(c.ctx)
		}
	})
}

func (c *crew) stop() {
	c.cancel()
	stuck := time.AfterFunc(patience, func() { fail("a client has had no answer for %v", patience) })
	defer stuck.Stop()
	c.running.Wait()
}

// pause returns false if the context ends first.
func pause(ctx context.Context, rest time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(rest):
		return ctx.Err() == nil
	}
}

func note(client string, err error) {
	if err != nil {
		log.Printf("%v:     %s: %v", now(), client, err)
	}
}
