// franz-go as a transactional producer.

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Only a session sends offsets, and it needs a group.
type transactor struct {
	client  *kgo.Client
	session *kgo.GroupTransactSession
}

func (d franzDriver) serveTransactors() {
	ctx, transactors := context.Background(), map[string]transactor{}
	for words := range inputWords() {
		var err error
		switch t := transactors[words[1]]; words[0] {
		case "open":
			transactors[words[1]] = d.open(ctx, words[2], words[3:])
		case "begin":
			err = t.begin()
		case "write":
			err = t.client.ProduceSync(ctx, parseRecord(words[2:]).toFranz()).FirstErr()
		case "take":
			err = t.session.PollRecords(ctx, 1).Err()
		case "commit", "abort":
			err = t.end(ctx, words[0] == "commit")
		}
		if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
			fmt.Println("fenced")
		} else {
			check(err)
			fmt.Println("ok")
		}
	}
}

func (d franzDriver) open(ctx context.Context, id string, groupAndTopic []string) (t transactor) {
	options := d.options(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	if len(groupAndTopic) == 0 {
		t.client = must(kgo.NewClient(options...))
	} else {
		options = append(options, kgo.ConsumerGroup(groupAndTopic[0]), kgo.ConsumeTopics(groupAndTopic[1]))
		t.session = must(kgo.NewGroupTransactSession(options...))
		t.client = t.session.Client()
	}
	_, _, err := t.client.ProducerID(ctx)
	check(err)
	return t
}

func (t transactor) begin() error {
	if t.session == nil {
		return t.client.BeginTransaction()
	}
	return t.session.Begin()
}

func (t transactor) end(ctx context.Context, commit kgo.TransactionEndTry) error {
	if t.session == nil {
		return t.client.EndTransaction(ctx, commit)
	}
	committed, err := t.session.End(ctx, commit)
	if err == nil && committed != bool(commit) {
		return errors.New("the session aborted instead")
	}
	return err
}
