// The clients' start, and their end on a cluster that has healed.

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func (w *workload) start() {
	for _, t := range topics {
		settings := map[string]*string{}
		for name, value := range t.settings {
			settings[name] = &value
		}
		await("the topic "+t.name, func() error {
			_, err := kadm.NewClient(w.brokers[0].client).CreateTopic(context.Background(), t.size, replicationFactor, settings, t.name)
			if errors.Is(err, kerr.TopicAlreadyExists) {
				return nil
			}
			return err
		})
	}
	w.writers, w.copiers, w.readers = newCrew(), newCrew(), newCrew()
	w.startIdempotentProducer("idempotent-a", kgo.NoCompression())
	w.startIdempotentProducer("idempotent-b", kgo.Lz4Compression())
	w.startOversizeProducer()
	w.startTransactor("original", false)
	w.startTransactor("version-2", true)
	for _, member := range []string{"-a", "-b"} {
		for _, g := range groups {
			w.startMember(g)
		}
		for _, g := range pipelines {
			w.startCopier(g, g.name+member)
		}
	}
	w.startTail(false)
	w.startTail(true)
	w.startObservers()
	// Both coordinators' topics then exist.
	await("the first commits", func() (err error) {
		w.recorder.with(func(h *history.History) {
			hasCommitted := slices.ContainsFunc(h.Transactions, func(t *history.Transaction) bool { return t.Outcome == history.Acknowledged })
			err = unless(hasCommitted && len(h.OffsetFetches) > 0, "there is none")
		})
		return err
	})
}

func (w *workload) tally() (tally history.Tally) {
	w.recorder.with(func(h *history.History) { tally = h.Tally() })
	return tally
}

// finish writes a last record to each partition, waits for every reader to get there, and reads every replica.
func (w *workload) finish() {
	await("each kind of event", func() error {
		shortfalls := w.tally().Shortfalls(0)
		return unless(len(shortfalls) == 0, "%v", shortfalls)
	})
	w.writers.stop()
	client, ends := w.newClient("last"), map[history.Partition]int64{}
	defer client.Close()
	seal := func(t topic) {
		for _, partition := range t.partitions() {
			record := &kgo.Record{Topic: t.name, Partition: partition.Index, Key: []byte("last"), Value: []byte("last")}
			answer := w.recorder.produce(client, history.Send{Producer: "last"}, record)
			await("a last record", func() error { return unless(len(answer) > 0, "%v has not answered", partition) })
			check(<-answer)
			ends[partition] = record.Offset + 1
		}
	}
	seal(plain)
	seal(ledger)
	seal(table)
	for _, g := range pipelines {
		pipeline := history.Pipeline{Group: g.name, Input: g.input.name, Output: copies.name, Offsets: w.awaitGroup(g, ends)}
		w.recorder.with(func(h *history.History) { h.Pipelines = append(h.Pipelines, pipeline) })
	}
	w.copiers.stop()
	seal(copies)
	for _, g := range groups {
		w.awaitGroup(g, ends)
	}
	for _, name := range tails {
		await(name+" to reach the end", func() error { return w.hasReached(name, ends) })
	}
	w.readers.stop()
	for partition, end := range ends {
		await("a final read", func() error { return w.readReplicas(partition, end) })
	}
}

func (w *workload) awaitGroup(g group, ends map[history.Partition]int64) map[int32]int64 {
	offsets := map[int32]int64{}
	await("the group "+g.name+" to reach the end", func() error {
		fetches, err := w.fetchOffsets(g)
		for _, fetch := range fetches {
			offsets[fetch.Partition.Index] = fetch.Offset
			end := ends[fetch.Partition]
			err = errors.Join(err, unless(fetch.Offset >= end, "it is at %d of %d in %v", fetch.Offset, end, fetch.Partition))
		}
		return err
	})
	return offsets
}

func (w *workload) hasReached(reader string, ends map[history.Partition]int64) (err error) {
	positions := map[history.Partition]int64{}
	w.recorder.with(func(h *history.History) {
		for _, read := range h.Reads {
			if read.Reader == reader {
				positions[read.Partition] = read.Offset + 1
			}
		}
	})
	for partition, end := range ends {
		err = errors.Join(err, unless(positions[partition] >= end, "it is at %d of %d in %v", positions[partition], end, partition))
	}
	return err
}

func (w *workload) readReplicas(partition history.Partition, end int64) error {
	states, err := w.brokers[0].partitions()
	if err != nil || len(states[partition].Replicas) != replicationFactor {
		return fmt.Errorf("%v is on %v: %v", partition, states[partition].Replicas, err)
	}
	var replicas []history.Replica
	for _, id := range states[partition].Replicas {
		replica := history.Replica{Partition: partition, Broker: id, IsCompacted: partition.Topic == table.name}
		if replica.All, err = readReplica(w.node(id), partition, readUncommitted, end); err != nil {
			return err
		}
		if replica.Committed, err = readReplica(w.node(id), partition, readCommitted, end); err != nil {
			return err
		}
		replicas = append(replicas, replica)
	}
	w.recorder.with(func(h *history.History) { h.Replicas = append(h.Replicas, replicas...) })
	return nil
}
