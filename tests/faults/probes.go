// Single requests to chosen brokers: end offsets, committed offsets, stale commits and the final reads.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const readUncommitted, readCommitted int8 = 0, 1

// The ends of those partitions that the broker believes it leads.
func endOffsets(broker *node, isolation int8) (ends []history.EndOffset) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID, request.IsolationLevel = -1, isolation
	for _, t := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: t.name}
		for index := range t.size {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: -1})
		}
		request.Topics = append(request.Topics, asked)
	}
	response, err := ask[*kmsg.ListOffsetsResponse](broker, request)
	if err != nil {
		return nil
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				partition := history.Partition{Topic: t.Topic, Index: p.Partition}
				ends = append(ends, history.EndOffset{Partition: partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, At: now()})
			}
		}
	}
	return ends
}

func (w *workload) startObservers() {
	random := w.newRandom()
	w.readers.repeat(100*time.Millisecond, func(context.Context) {
		ends := endOffsets(pick(random, w.brokers), readUncommitted)
		w.recorder.with(func(h *history.History) { h.EndOffsets = append(h.EndOffsets, ends...) })
	})
	for _, g := range groups {
		w.readers.repeat(500*time.Millisecond, func(context.Context) {
			fetches, _ := w.fetchOffsets(g)
			w.recorder.with(func(h *history.History) { h.OffsetFetches = append(h.OffsetFetches, fetches...) })
		})
	}
}

func (c *cluster) coordinator(g group) (*node, error) {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorKeys = []string{g.name}
	response, err := ask[*kmsg.FindCoordinatorResponse](c.brokers[rand.IntN(brokerCount)], request)
	if err == nil {
		err = kerr.ErrorForCode(response.Coordinators[0].ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	return c.node(response.Coordinators[0].NodeID), nil
}

func commitOnce(coordinator *node, commit history.Commit, member string, generation int32) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation = commit.Group, member, generation
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: commit.Partition.Topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
		{Partition: commit.Partition.Index, Offset: commit.Offset, LeaderEpoch: -1, Metadata: &commit.ID},
	}}}
	response, err := ask[*kmsg.OffsetCommitResponse](coordinator, request)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

// Kafka's rule, with Java's hash of a string.
func offsetsPartition(group string) int32 {
	var hash int32
	for _, character := range group {
		hash = 31*hash + character
	}
	return (hash & 0x7fffffff) % offsetPartitions
}

// A coordinator that is cut off answers from what it last knew, as Kafka's does. So this returns one
// that has just replicated a commit, of another group in the same partition.
func (c *cluster) provenCoordinator(g group) (*node, error) {
	coordinator, err := c.coordinator(g)
	if err != nil {
		return nil, err
	}
	neighbour := "probe"
	for number := 0; offsetsPartition(neighbour) != offsetsPartition(g.name); number++ {
		neighbour = fmt.Sprint("probe-", number)
	}
	return coordinator, commitOnce(coordinator, history.Commit{Group: neighbour, Partition: plain.partitions()[0]}, "", -1)
}

func (c *cluster) fetchOffsets(g group) (fetches []history.OffsetFetch, err error) {
	start := now()
	coordinator, err := c.provenCoordinator(g)
	if err != nil {
		return nil, err
	}
	asked := kmsg.OffsetFetchRequestGroupTopic{Topic: g.input.name}
	for index := range g.input.size {
		asked.Partitions = append(asked.Partitions, index)
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Groups = []kmsg.OffsetFetchRequestGroup{{Group: g.name, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{asked}}}
	response, err := ask[*kmsg.OffsetFetchResponse](coordinator, request)
	if err == nil {
		err = kerr.ErrorForCode(response.Groups[0].ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	for _, p := range response.Groups[0].Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return nil, err
		}
		fetches = append(fetches, history.OffsetFetch{
			Group: g.name, Partition: history.Partition{Topic: g.input.name, Index: p.Partition},
			CommitID: *cmp.Or(p.Metadata, new(string)), Offset: p.Offset, Start: start, End: now(),
		})
	}
	return fetches, nil
}

// The client does not say whether its leave arrived. This leaves once more, and must be told that it has.
func (c *cluster) hasLeft(g group, member string) bool {
	coordinator, err := c.provenCoordinator(g)
	if err != nil {
		return false
	}
	var code int16
	if g.isClassic {
		request := kmsg.NewPtrLeaveGroupRequest()
		request.Group, request.Members = g.name, []kmsg.LeaveGroupRequestMember{{MemberID: member}}
		response, err := ask[*kmsg.LeaveGroupResponse](coordinator, request)
		if err != nil || len(response.Members) == 0 {
			return false
		}
		code = response.Members[0].ErrorCode
	} else {
		request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		request.Group, request.MemberID, request.MemberEpoch = g.name, member, -1
		response, err := ask[*kmsg.ConsumerGroupHeartbeatResponse](coordinator, request)
		if err != nil {
			return false
		}
		code = response.ErrorCode
	}
	// The same coordinator has then replicated all that it knew.
	proven, err := c.provenCoordinator(g)
	return code == kerr.UnknownMemberID.Code && err == nil && proven == coordinator
}

func (w *workload) commitStale(g group, member string, generation int32) {
	coordinator, err := w.coordinator(g)
	if err != nil {
		return
	}
	commit := history.Commit{ID: w.recorder.name("stale"), Group: g.name, Partition: g.input.partitions()[0], Start: now(), IsStale: true}
	commit.Outcome = commitOutcome(commitOnce(coordinator, commit, member, generation), false)
	commit.End = now()
	w.recorder.with(func(h *history.History) { h.Commits = append(h.Commits, commit) })
}

// readReplica reads up to `end` as Kafka's debugging consumer, which followers serve too.
func readReplica(broker *node, partition history.Partition, isolation int8, end int64) (records []history.Record, err error) {
	const debuggingConsumer = -2
	options := kgo.ProcessFetchPartitionOpts{Topic: partition.Topic, Partition: partition.Index}
	if isolation == readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for start := now(); options.Offset < end; {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition.Index, options.Offset, 1<<20
		request := kmsg.NewPtrFetchRequest()
		request.ReplicaID, request.IsolationLevel = debuggingConsumer, isolation
		request.Topics = []kmsg.FetchRequestTopic{{Topic: partition.Topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		response, err := ask[*kmsg.FetchResponse](broker, request)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return nil, err
		}
		fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if fetched.Err != nil || next == options.Offset {
			return nil, fmt.Errorf("%v serves %v only up to %d of %d: %v", broker, partition, next, end, fetched.Err)
		}
		if partition.Topic == table.name && now()-start > tombstoneLife {
			return nil, errors.New("so slow a read could miss a tombstone")
		}
		for _, record := range fetched.Records {
			records = append(records, recordOf(record))
		}
		options.Offset = next
	}
	return records, nil
}
