// Idempotent and transactional producers.

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const transactionTimeout = 6 * time.Second

// It retries for ever, with several batches in flight, and must never be told that it has lost its place,
// except by a deposed leader that it has gone back to. A new producer then takes over.
func (w *workload) startIdempotentProducer(prefix string, codec kgo.CompressionCodec) {
	const mostUnanswered = 200
	random := w.newRandom()
	w.writers.repeat(time.Second, func(ctx context.Context) {
		name := w.recorder.name(prefix)
		rewinds := &rewinds{Logger: w.logger(name)}
		client := w.newClient(name, kgo.ProducerBatchCompression(codec), kgo.StopProducerOnDataLossDetected(), kgo.WithLogger(rewinds))
		defer client.Close()
		ctx, giveUp := context.WithCancel(ctx)
		defer giveUp()
		answers := make(chan (<-chan error), mostUnanswered)
		go func() {
			defer close(answers)
			for pause(ctx, 120*time.Millisecond) {
				for range 1 + random.IntN(4) {
					record := pick(random, []topic{plain, plain, table}).newRecord(random)
					answers <- w.recorder.produce(client, history.Send{Producer: name}, record)
				}
			}
		}()
		for answer := range answers {
			if err := <-answer; errors.Is(err, kerr.OutOfOrderSequenceNumber) && rewinds.isRecent() {
				note(name, err)
				giveUp()
			} else if err != nil {
				fail("%s gave a record up: %v", name, err)
			}
		}
	})
}

// Notices when a client accepts an older leader epoch, which only its log tells.
type rewinds struct {
	kgo.Logger
	last atomic.Pointer[time.Time]
}

func (r *rewinds) Log(level kgo.LogLevel, message string, pairs ...any) {
	if strings.Contains(message, "leader epoch went backwards repeatedly") {
		r.last.Store(new(time.Now()))
	}
	r.Logger.Log(level, message, pairs...)
}

func (r *rewinds) isRecent() bool {
	last := r.last.Load()
	return last != nil && time.Since(*last) < 15*time.Second
}

// Its records are refused, and so must never be read.
func (w *workload) startOversizeProducer() {
	const name = "oversize"
	client := w.newClient(name, kgo.DisableIdempotentWrite(),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(2*largestBatchBytes))
	random := w.newRandom()
	w.writers.repeat(3*time.Second, func(context.Context) {
		record := plain.newRecord(random)
		record.Value = make([]byte, largestBatchBytes)
		<-w.recorder.produce(client, history.Send{Producer: name}, record)
	})
}

// One transactional id, which one client after another takes.
type transactor struct {
	*workload
	id           string
	isOfVersion2 bool
	random       *rand.Rand
	count        int
	current      *incarnation
}

type incarnation struct {
	*kgo.Client
	name string
	ends tries
}

func (w *workload) startTransactor(id string, isOfVersion2 bool) {
	t := &transactor{workload: w, id: id, isOfVersion2: isOfVersion2, random: w.newRandom()}
	w.writers.repeat(250*time.Millisecond, func(ctx context.Context) {
		if t.current == nil {
			t.current = t.open(ctx)
		}
		if producer := t.current; producer != nil {
			err := t.transact(ctx, producer)
			note(producer.name, err)
			if err != nil && t.current == producer {
				t.current = nil
			}
			if t.current != producer {
				producer.Close()
			}
		}
	})
}

// open returns nil unless it has fenced all earlier clients.
func (t *transactor) open(ctx context.Context) *incarnation {
	producer := &incarnation{name: t.recorder.name(t.id), ends: tries{key: kmsg.EndTxn}}
	options := []kgo.Opt{kgo.TransactionalID(t.id), kgo.TransactionTimeout(transactionTimeout), kgo.WithHooks(&producer.ends)}
	if !t.isOfVersion2 {
		options = append(options, kgo.MaxVersions(kversion.V3_7_0()))
	}
	producer.Client = t.newClient(producer.name, options...)
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	if _, _, err := producer.ProducerID(ctx); err != nil {
		note(producer.name, err)
		producer.Close()
		return nil
	}
	return producer
}

func (t *transactor) write(producer *incarnation, transaction string, topics ...topic) (err error) {
	var answers []<-chan error
	for _, topic := range topics {
		send := history.Send{Producer: producer.name, Transaction: transaction}
		answers = append(answers, t.recorder.produce(producer.Client, send, topic.newRecord(t.random)))
	}
	for _, answer := range answers {
		err = errors.Join(err, <-answer)
	}
	return err
}

// After an error the producer is of no more use.
func (t *transactor) transact(ctx context.Context, producer *incarnation) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	t.count++
	transaction := &history.Transaction{ID: t.recorder.name(producer.name), Outcome: history.Refused}
	t.recorder.with(func(h *history.History) { h.Transactions = append(h.Transactions, transaction) })
	if err := t.write(producer, transaction.ID, []topic{ledger, table, ledger, ledger, table}[:2+t.random.IntN(4)]...); err != nil {
		return err
	}

	isFenced := false
	if t.count%15 == 3 {
		if t.current = t.open(ctx); t.current == nil {
			return errors.New("it may or may not have been fenced")
		}
		isFenced = true
		t.recorder.with(func(*history.History) { transaction.IsFenced = true })
		if t.random.IntN(2) == 0 {
			_ = t.write(producer, transaction.ID, ledger)
		}
	}
	commits := isFenced || t.random.IntN(4) > 0
	if commits {
		t.recorder.with(func(*history.History) { transaction.CommitAt, transaction.Outcome = now(), history.Unknown })
	}
	producer.ends.count.Store(0)
	// An undecided transaction is left to its successor.
	limited, cancel := context.WithTimeout(context.Background(), transactionTimeout)
	defer cancel()
	err := producer.EndTransaction(limited, kgo.TransactionEndTry(commits))
	wasRetried := producer.ends.count.Load() > 1
	t.recorder.with(func(*history.History) {
		transaction.End = now()
		if err != nil {
			transaction.Error = err.Error()
		}
		if commits && err == nil {
			transaction.Outcome = history.Acknowledged
		} else if !wasRetried && isAny(err, kerr.OperationNotAttempted, kerr.ProducerFenced, kerr.InvalidTxnState, kerr.TransactionAbortable) {
			transaction.Outcome = history.Refused
		}
	})
	if err == nil && wasRetried && !t.isOfVersion2 {
		return errors.New("in the original protocol, a delayed EndTxn could end its next transaction")
	}
	return err
}

func isAny(err error, candidates ...error) bool {
	for _, candidate := range candidates {
		if errors.Is(err, candidate) {
			return true
		}
	}
	return false
}
