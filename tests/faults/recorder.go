// Writes the history as clients make it.

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"time"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type recorder struct {
	mutex   sync.Mutex
	history history.History
	names   int
	// By partition, when the last acknowledgement came.
	acknowledgedAt map[history.Partition]time.Duration
}

func (r *recorder) with(use func(*history.History)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	use(&r.history)
}

// name returns one that nothing else has.
func (r *recorder) name(prefix string) string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.names++
	return fmt.Sprintf("%s/%d", prefix, r.names)
}

func partitionOf(record *kgo.Record) history.Partition {
	return history.Partition{Topic: record.Topic, Index: record.Partition}
}

func recordOf(record *kgo.Record) history.Record {
	content := history.Content{Key: string(record.Key), ValueCRC: crc32.ChecksumIEEE(record.Value), IsTombstone: record.Value == nil}
	if len(record.Headers) == 1 {
		content.ID = string(record.Headers[0].Value)
	}
	return history.Record{Content: content, Offset: record.Offset, LeaderEpoch: record.LeaderEpoch}
}

// produce completes `send`, which names the producer. The channel gets the client's answer.
func (r *recorder) produce(client *kgo.Client, send history.Send, record *kgo.Record) <-chan error {
	record.Headers = []kgo.RecordHeader{{Key: "id", Value: []byte(r.name(send.Producer))}}
	send.Content, send.Partition, send.Start = recordOf(record).Content, partitionOf(record), now()
	r.with(func(h *history.History) { h.Sends = append(h.Sends, &send) })
	answer := make(chan error, 1)
	client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		r.with(func(*history.History) {
			send.End = now()
			if err == nil {
				send.Outcome, send.Offset = history.Acknowledged, record.Offset
				r.acknowledgedAt[send.Partition] = send.End
				return
			}
			send.Error = err.Error()
			// Any earlier try was as large.
			if errors.Is(err, kerr.MessageTooLarge) {
				send.Outcome = history.Refused
			}
		})
		answer <- err
	})
	return answer
}

func (r *recorder) read(reader string, isReadCommitted bool, record *kgo.Record) {
	read := history.Read{Record: recordOf(record), Reader: reader, Partition: partitionOf(record), IsReadCommitted: isReadCommitted, At: now()}
	r.with(func(h *history.History) { h.Reads = append(h.Reads, read) })
}

func (r *recorder) hasAcknowledgedSince(since time.Duration) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, partition := range plain.partitions() {
		if r.acknowledgedAt[partition] <= since {
			return fmt.Errorf("%v has acknowledged nothing", partition)
		}
	}
	return nil
}

func writeLines[T any](encoder *json.Encoder, kind string, events []T) (err error) {
	for _, event := range events {
		err = errors.Join(err, encoder.Encode(map[string]T{kind: event}))
	}
	return err
}

// save writes one line of JSON for each event. Times are in nanoseconds.
func (r *recorder) save(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	buffer := bufio.NewWriter(file)
	encoder, h := json.NewEncoder(buffer), &r.history
	return errors.Join(
		writeLines(encoder, "send", h.Sends),
		writeLines(encoder, "read", h.Reads),
		writeLines(encoder, "transaction", h.Transactions),
		writeLines(encoder, "commit", h.Commits),
		writeLines(encoder, "offsetFetch", h.OffsetFetches),
		writeLines(encoder, "endOffset", h.EndOffsets),
		writeLines(encoder, "replica", h.Replicas),
		writeLines(encoder, "pipeline", h.Pipelines),
		buffer.Flush(),
		file.Close(),
	)
}
