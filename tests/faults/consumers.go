// Readers by themselves, members of groups, and consume-transform-produce loops.

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type group struct {
	name      string
	isClassic bool
	input     topic
}

var (
	groups    = []group{{"classic", true, ledger}, {"consumer", false, ledger}}
	pipelines = []group{{"classic-pipeline", true, plain}, {"consumer-pipeline", false, plain}}
)

func (g group) options(classic kgo.GroupBalancer) []kgo.Opt {
	options := []kgo.Opt{
		kgo.ConsumerGroup(g.name),
		kgo.ConsumeTopics(g.input.name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(4 * time.Second),
		kgo.RebalanceTimeout(4 * time.Second),
		kgo.HeartbeatInterval(700 * time.Millisecond),
	}
	if g.isClassic {
		return append(options, kgo.Balancers(classic))
	}
	return append(options, kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer())
}

// poll waits for a while, and ends the run if the log is no longer what the client has read.
//
// A client may be led to a deposed leader that is cut off, whose log ends before the client's place.
// As with Kafka it is then told that this is out of range, which poll returns.
func poll(ctx context.Context, name string, client *kgo.Client) (_ []*kgo.Record, outOfRange error) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	fetches := client.PollRecords(ctx, 500)
	fetches.EachError(func(topic string, index int32, err error) {
		if _, isLoss := errors.AsType[*kgo.ErrDataLoss](err); isLoss {
			fail("%s has lost its place in %s-%d: %v", name, topic, index, err)
		} else if errors.Is(err, kerr.OffsetOutOfRange) {
			outOfRange = fmt.Errorf("%s is outside %s-%d: %w", name, topic, index, err)
		} else if ctx.Err() == nil {
			note(name, err)
		}
	})
	return fetches.Records(), outOfRange
}

// The readers that follow every topic from start to end, by whether they are read_committed.
var tails = map[bool]string{false: "uncommitted-tail", true: "committed-tail"}

func (w *workload) startTail(isReadCommitted bool) {
	name, places := tails[isReadCommitted], map[string]map[int32]kgo.Offset{}
	for _, t := range topics {
		places[t.name] = map[int32]kgo.Offset{}
		for index := range t.size {
			places[t.name][index] = kgo.NewOffset().At(0)
		}
	}
	isolation := map[bool]kgo.IsolationLevel{false: kgo.ReadUncommitted(), true: kgo.ReadCommitted()}[isReadCommitted]
	// Each client goes on where the last was out of range.
	w.readers.repeat(time.Second, func(ctx context.Context) {
		from := map[string]map[int32]kgo.Offset{}
		for topic, offsets := range places {
			from[topic] = maps.Clone(offsets)
		}
		client := w.newClient(name, kgo.ConsumePartitions(from), kgo.FetchIsolationLevel(isolation))
		defer client.Close()
		var err error
		for err == nil && pause(ctx, 100*time.Millisecond) {
			var records []*kgo.Record
			records, err = poll(ctx, name, client)
			for _, record := range records {
				w.recorder.read(name, isReadCommitted, record)
				places[record.Topic][record.Partition] = kgo.NewOffset().At(record.Offset + 1).WithEpoch(record.LeaderEpoch)
			}
		}
		note(name, err)
	})
}

func lifetime(random *rand.Rand) time.Duration { return time.Duration(5+random.IntN(40)) * time.Second }

// One member after another joins, reads and commits for a while, and leaves.
func (w *workload) startMember(g group) {
	random := w.newRandom()
	w.readers.repeat(time.Second, func(ctx context.Context) {
		name, commits := w.recorder.name(g.name), &tries{key: kmsg.OffsetCommit}
		var assignments, settledGeneration atomic.Int32
		client := w.newClient(name, append(g.options(kgo.RangeBalancer()),
			kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(commits),
			kgo.OnPartitionsAssigned(func(_ context.Context, client *kgo.Client, _ map[string][]int32) {
				_, generation := client.GroupMetadata()
				settledGeneration.Store(generation)
				assignments.Add(1)
			}))...)
		defer client.Close()

		for end := now() + lifetime(random); now() < end && pause(ctx, 300*time.Millisecond); {
			records, err := poll(ctx, name, client)
			if note(name, err); err != nil {
				end = 0
			}
			for _, record := range records {
				w.recorder.read(fmt.Sprintf("%s in assignment %d", name, assignments.Load()), true, record)
			}
			w.commit(g, name, client, commits)
			client.AllowRebalance()
			// The consumer protocol accepts an older epoch for a partition that has not moved.
			if generation := settledGeneration.Swap(0); g.isClassic && generation > 1 {
				member, _ := client.GroupMetadata()
				w.commitStale(g, member, generation-1)
			}
		}
		member, generation := client.GroupMetadata()
		if client.LeaveGroupContext(ctx) == nil && generation > 0 && w.hasLeft(g, member) {
			w.commitStale(g, member, generation)
		}
	})
}

func commitOutcome(err error, wasRetried bool) history.Outcome {
	if err == nil {
		return history.Acknowledged
	}
	if !wasRetried && isAny(err, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch, kerr.RebalanceInProgress) {
		return history.Refused
	}
	return history.Unknown
}

func (w *workload) commit(g group, name string, client *kgo.Client, requests *tries) {
	offsets, id, start := client.UncommittedOffsets(), w.recorder.name(name), now()
	ctx, cancel := context.WithTimeout(context.Background(), 3*requestTimeout)
	defer cancel()
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for place := range topic.Partitions {
				topic.Partitions[place].Metadata = &id
			}
		}
		return nil
	})
	requests.count.Store(0)
	outcomes, wasRetried := map[int32]history.Outcome{}, false
	client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		wasRetried = requests.count.Load() > 1
		if err == nil {
			for _, topic := range response.Topics {
				for _, partition := range topic.Partitions {
					outcomes[partition.Partition] = commitOutcome(kerr.ErrorForCode(partition.ErrorCode), wasRetried)
				}
			}
		}
	})
	w.recorder.with(func(h *history.History) {
		for index, offset := range offsets[g.input.name] {
			h.Commits = append(h.Commits, history.Commit{
				ID: id, Group: g.name, Partition: history.Partition{Topic: g.input.name, Index: index}, Offset: offset.Offset,
				Start: start, End: now(), Outcome: outcomes[index], WasRetried: wasRetried,
			})
		}
	})
}

// One member after another copies records in transactions, until its time is up or it meets an error.
func (w *workload) startCopier(g group, transactionalID string) {
	random := w.newRandom()
	w.copiers.repeat(500*time.Millisecond, func(ctx context.Context) {
		name := w.recorder.name(transactionalID)
		options := append(g.options(kgo.CooperativeStickyBalancer()), kgo.TransactionalID(transactionalID), kgo.TransactionTimeout(transactionTimeout))
		session := must(kgo.NewGroupTransactSession(w.clientOptions(name, options...)...))
		defer session.Close()
		// This aborts what its predecessor has left open, whose offsets would hold the group up.
		_, _, err := session.Client().ProducerID(ctx)
		for end := now() + lifetime(random); err == nil && now() < end && pause(ctx, 400*time.Millisecond); {
			var inputs []*kgo.Record
			if inputs, err = poll(ctx, name, session.Client()); err == nil && len(inputs) > 0 {
				err = w.copy(g, name, session, inputs, random.IntN(8) > 0)
			}
		}
		note(name, err)
	})
}

func (w *workload) copy(g group, name string, session *kgo.GroupTransactSession, inputs []*kgo.Record, commits bool) error {
	if err := session.Begin(); err != nil {
		return err
	}
	transaction := &history.Transaction{ID: w.recorder.name(name), Group: g.name, Outcome: history.Refused}
	w.recorder.with(func(h *history.History) { h.Transactions = append(h.Transactions, transaction) })
	var answers []<-chan error
	for _, input := range inputs {
		w.recorder.read(transaction.ID, true, input)
		send := history.Send{Producer: name, Transaction: transaction.ID, CopyOf: recordOf(input).ID}
		output := &kgo.Record{Topic: copies.name, Partition: int32(input.Offset) % copies.size, Value: []byte(send.CopyOf)}
		answers = append(answers, w.recorder.produce(session.Client(), send, output))
	}
	for _, answer := range answers {
		if err := <-answer; err != nil {
			return err
		}
	}
	if commits {
		w.recorder.with(func(*history.History) { transaction.CommitAt, transaction.Outcome = now(), history.Unknown })
	}
	ctx, cancel := context.WithTimeout(context.Background(), transactionTimeout)
	defer cancel()
	hasCommitted, err := session.End(ctx, kgo.TransactionEndTry(commits))
	w.recorder.with(func(*history.History) {
		transaction.End = now()
		if err != nil {
			transaction.Error = err.Error()
		} else if hasCommitted {
			transaction.Outcome = history.Acknowledged
		} else {
			transaction.Outcome = history.Refused
		}
	})
	return err
}
