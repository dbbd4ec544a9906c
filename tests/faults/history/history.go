// Package history is what clients did and saw, and the invariants that it must keep. It does no I/O.
package history

import (
	"fmt"
	"time"
)

// Time counts from the start of a run.
type Time = time.Duration

type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Outcome is what a client may conclude. A timeout or a retriable error leaves it Unknown.
type Outcome string

const (
	Unknown      Outcome = ""
	Acknowledged Outcome = "acknowledged"
	Refused      Outcome = "refused"
)

// Content tells one record from all others. A tombstone has an ID too, in a header.
type Content struct {
	ID          string
	Key         string
	ValueCRC    uint32
	IsTombstone bool `json:",omitempty"`
}

// Send is a record that was given to an idempotent or transactional producer, with acks=all.
type Send struct {
	Content
	Producer    string
	Partition   Partition
	Transaction string `json:",omitempty"`
	// The ID of the input, if the transaction's group made this record from one.
	CopyOf     string `json:",omitempty"`
	Start, End Time
	Outcome    Outcome
	Offset     int64
	Error      string `json:",omitempty"`
}

type Record struct {
	Content
	Offset      int64
	LeaderEpoch int32
}

// Read is one record that a reader was given. A reader that seeks or is assigned anew takes a new name.
type Read struct {
	Record
	Reader          string
	Partition       Partition
	IsReadCommitted bool
	At              Time
}

// Transaction is Acknowledged if it committed, and Refused if it cannot have.
type Transaction struct {
	ID    string
	Group string `json:",omitempty"`
	// When the commit was first asked for, or 0.
	CommitAt Time
	End      Time
	// Another producer had taken its transactional id before that.
	IsFenced bool `json:",omitempty"`
	Outcome  Outcome
	Error    string `json:",omitempty"`
}

// Commit is one partition of an OffsetCommit. Its ID is stored as the offset's metadata.
type Commit struct {
	ID         string
	Group      string
	Partition  Partition
	Offset     int64
	Start, End Time
	Outcome    Outcome
	// An earlier try may still be on its way, and land after later commits.
	WasRetried bool `json:",omitempty"`
	// It names a generation that was over, or a member that had left.
	IsStale bool `json:",omitempty"`
}

// OffsetFetch is the answer of a broker that was the group's coordinator at some time after Start.
type OffsetFetch struct {
	Group     string
	Partition Partition
	// Empty if there is no offset.
	CommitID   string
	Offset     int64
	Start, End Time
}

// EndOffset is an answer to ListOffsets. Each is asked for after the one before has arrived.
type EndOffset struct {
	Partition   Partition
	Offset      int64
	LeaderEpoch int32
	At          Time
}

// Replica is a full read of one broker's copy, once the cluster has healed.
type Replica struct {
	Partition   Partition
	Broker      int32
	IsCompacted bool
	// As read_uncommitted and read_committed show it.
	All, Committed []Record
}

// Pipeline is a group that copies each record of Input to Output, in transactions.
type Pipeline struct {
	Group         string
	Input, Output string
	// What the group has committed in the end.
	Offsets map[int32]int64
}

// History has each list in the order of its events' starts.
type History struct {
	Sends         []*Send
	Reads         []Read
	Transactions  []*Transaction
	Commits       []Commit
	OffsetFetches []OffsetFetch
	EndOffsets    []EndOffset
	Replicas      []Replica
	Pipelines     []Pipeline
	// One entry for each unclean election.
	Unclean []Partition
}
