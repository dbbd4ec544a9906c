package history

import (
	"slices"
	"testing"
	"time"
)

var (
	plain  = Partition{"plain", 0}
	left   = Partition{"ledger", 0}
	right  = Partition{"ledger", 1}
	table  = Partition{"table", 0}
	copies = Partition{"copies", 0}
)

// A history with no violation, and with each thing that looks like one and is not.
func sound() *History {
	h := &History{
		Transactions: []*Transaction{
			{ID: "committed", CommitAt: 10, Outcome: Acknowledged},
			{ID: "aborted", Outcome: Refused},
			{ID: "unknown, committed", CommitAt: 10},
			{ID: "unknown, aborted", CommitAt: 10},
			{ID: "zombie", CommitAt: 10, IsFenced: true, Outcome: Refused},
			{ID: "copied", Group: "pipe", CommitAt: 10, Outcome: Acknowledged},
			{ID: "not copied", Group: "pipe", CommitAt: 10},
		},
		Commits: []Commit{
			{ID: "slow", Offset: 1, Start: 1, End: 2},
			{ID: "retried", Offset: 1, Start: 1, End: 2, Outcome: Acknowledged, WasRetried: true},
			{ID: "first", Offset: 1, Start: 3, End: 4, Outcome: Acknowledged},
			{ID: "second", Offset: 2, Start: 5, End: 8, Outcome: Acknowledged},
			{ID: "stale", Offset: 0, Start: 9, End: 10, IsStale: true},
			{ID: "refused", Offset: 0, Start: 9, End: 10, Outcome: Refused},
		},
		OffsetFetches: []OffsetFetch{
			{Offset: -1, Start: 1, End: 2},
			{CommitID: "first", Offset: 1, Start: 6, End: 7},
			{CommitID: "second", Offset: 2, Start: 6, End: 7},
			{CommitID: "slow", Offset: 1, Start: 11, End: 12},
			{CommitID: "retried", Offset: 1, Start: 13, End: 14},
		},
		EndOffsets: []EndOffset{{plain, 1, 0, 1}, {plain, 3, 1, 2}, {plain, 2, 0, 3}, {plain, 3, 1, 4}},
		Pipelines:  []Pipeline{{"pipe", "plain", "copies", map[int32]int64{0: 3}}},
	}
	for _, partition := range []Partition{plain, left, right, table, copies} {
		h.Replicas = append(h.Replicas, Replica{Partition: partition, Broker: 1, IsCompacted: partition == table})
	}
	ends := map[Partition]int64{}
	write := func(partition Partition, id, key, transaction string, isShown bool) *Send {
		send := &Send{Content: Content{ID: id, Key: key}, Producer: "p", Partition: partition, Transaction: transaction}
		send.Outcome, send.Offset = Acknowledged, ends[partition]
		ends[partition]++
		h.Sends = append(h.Sends, send)
		replica, record := replicaOf(h, partition), Record{send.Content, send.Offset, 1}
		replica.All = append(replica.All, record)
		if isShown {
			replica.Committed = append(replica.Committed, record)
		}
		return send
	}
	for _, id := range []string{"a", "b", "c"} {
		write(plain, id, "", "", true)
		write(copies, "copy of "+id, "", "copied", true).CopyOf = id
	}
	sendOf(h, "c").Outcome = Unknown
	write(copies, "second copy", "", "not copied", false).CopyOf = "a"
	h.Sends = append(h.Sends,
		&Send{Content: Content{ID: "too large"}, Partition: plain, Outcome: Refused},
		&Send{Content: Content{ID: "timed out"}, Partition: plain})
	for _, t := range h.Transactions[:5] {
		isShown := t.ID == "committed" || t.ID == "unknown, committed"
		write(left, t.ID+" left", "", t.ID, isShown)
		write(right, t.ID+" right", "", t.ID, isShown)
	}
	write(table, "old", "kept", "", true)
	write(table, "doomed", "deleted", "", true)
	write(table, "new", "kept", "committed", true)
	write(table, "tombstone", "deleted", "", true).IsTombstone = true
	write(table, "undone", "kept", "aborted", false)
	remove(h, table, "old", "doomed", "tombstone", "undone")

	for _, record := range replicaOf(h, plain).All {
		h.Reads = append(h.Reads, Read{record, "tail", plain, false, 5})
	}
	for _, record := range replicaOf(h, left).Committed {
		h.Reads = append(h.Reads, Read{record, "tail", left, true, 11})
	}
	h.Reads = append(h.Reads, readOf(h, "aborted left", "dirty", false))
	for _, replica := range h.Replicas {
		replica.Broker, replica.All, replica.Committed = 2, slices.Clone(replica.All), slices.Clone(replica.Committed)
		h.Replicas = append(h.Replicas, replica)
	}
	return h
}

func replicaOf(h *History, partition Partition) *Replica {
	return &h.Replicas[slices.IndexFunc(h.Replicas, func(r Replica) bool { return r.Partition == partition })]
}

func sendOf(h *History, id string) *Send {
	return h.Sends[slices.IndexFunc(h.Sends, func(s *Send) bool { return s.ID == id })]
}

func readOf(h *History, id, reader string, isReadCommitted bool) Read {
	send := sendOf(h, id)
	return Read{Record{send.Content, send.Offset, 1}, reader, send.Partition, isReadCommitted, 20}
}

func without(records []Record, ids ...string) []Record {
	return slices.DeleteFunc(records, func(r Record) bool { return slices.Contains(ids, r.ID) })
}

// From one replica.
func remove(h *History, partition Partition, ids ...string) {
	replica := replicaOf(h, partition)
	replica.All, replica.Committed = without(replica.All, ids...), without(replica.Committed, ids...)
}

func hide(h *History, partition Partition, id string) {
	replica := replicaOf(h, partition)
	replica.Committed = without(replica.Committed, id)
}

func show(h *History, id string) {
	read := readOf(h, id, "", true)
	replica := replicaOf(h, read.Partition)
	replica.Committed = slices.Insert(replica.Committed, search(replica.Committed, read.Offset), read.Record)
}

func readAt(h *History, id string, offset int64) {
	read := readOf(h, id, "another", false)
	read.Offset = offset
	h.Reads = append(h.Reads, read)
}

func fetch(h *History, commitID string, offset int64, start Time) {
	h.OffsetFetches = append(h.OffsetFetches, OffsetFetch{CommitID: commitID, Offset: offset, Start: start, End: start + 1})
}

var planted = []struct {
	name   string
	clause Clause
	plant  func(*History)
}{
	{"from the leader", Lost, func(h *History) { remove(h, plain, "b") }},
	{"from a follower", Lost, func(h *History) { h.Replicas[5].All = without(h.Replicas[5].All, "a") }},
	{"from read_committed", Lost, func(h *History) { hide(h, plain, "a") }},
	{"with its partition", Lost, func(h *History) { sendOf(h, "a").Partition.Index = 9 }},
	{"a stranger", NeverSent, func(h *History) { h.Reads[0].ID = "stranger" }},
	{"a changed value", NeverSent, func(h *History) { h.Reads[0].ValueCRC++ }},
	{"another partition's", NeverSent, func(h *History) { h.Reads[0].Partition = right }},
	{"too large", RefusedRead, func(h *History) { readAt(h, "too large", 7) }},
	{"another record", TwoValues, func(h *History) { readAt(h, "timed out", 1) }},
	{"another epoch", TwoValues, func(h *History) { h.Reads[0].LeaderEpoch = 0 }},
	{"a duplicate", TwoOffsets, func(h *History) { readAt(h, "c", 7) }},
	{"swapped", Reordered, func(h *History) { h.Sends[0], h.Sends[2] = h.Sends[2], h.Sends[0] }},
	{"read twice", Rewound, func(h *History) { h.Reads = append(h.Reads, h.Reads[2]) }},
	{"a gap", Skipped, func(h *History) { h.Reads = slices.Delete(h.Reads, 1, 2) }},
	{"a key's last value", Skipped, func(h *History) {
		h.Reads = append(h.Reads, readOf(h, "old", "tail", true), readOf(h, "tombstone", "tail", true))
	}},
	{"in one epoch", EndFell, func(h *History) { h.EndOffsets[3].Offset = 2 }},
	{"under a new leader", EndFell, func(h *History) { h.EndOffsets[2].LeaderEpoch = 2 }},
	{"on a replica", EpochFell, func(h *History) { replicaOf(h, right).All[4].LeaderEpoch = 0 }},
	{"too early", OpenRead, func(h *History) { h.Reads[3].At = 9 }},
	{"by a reader", AbortedRead, func(h *History) { h.Reads[5].IsReadCommitted = true }},
	{"in the end", AbortedRead, func(h *History) { show(h, "aborted right") }},
	{"in one partition", Torn, func(h *History) { show(h, "unknown, aborted left") }},
	{"for a while", Torn, func(h *History) { h.Reads = append(h.Reads, readOf(h, "unknown, aborted left", "x", true)) }},
	{"hidden", CommitLost, func(h *History) { hide(h, right, "committed right") }},
	{"records alone", OffsetsTorn, func(h *History) { h.Pipelines[0].Offsets[0] = 2 }},
	{"is read", FencedCommit, func(h *History) { show(h, "zombie left") }},
	{"is acknowledged", FencedCommit, func(h *History) { h.Transactions[4].Outcome = Acknowledged }},
	{"an older one", OffsetLost, func(h *History) { fetch(h, "first", 1, 9) }},
	{"none", OffsetLost, func(h *History) { fetch(h, "", -1, 5) }},
	{"a stranger", OffsetInvented, func(h *History) { fetch(h, "stranger", 2, 9) }},
	{"another number", OffsetInvented, func(h *History) { fetch(h, "second", 3, 9) }},
	{"from the future", OffsetInvented, func(h *History) { fetch(h, "second", 2, 1) }},
	{"is acknowledged", StaleCommit, func(h *History) { h.Commits[4].Outcome = Acknowledged }},
	{"is fetched", StaleCommit, func(h *History) { fetch(h, "stale", 0, 20) }},
	{"was refused", StaleCommit, func(h *History) { fetch(h, "refused", 0, 20) }},
	{"offsets alone", CopyMissing, func(h *History) { hide(h, copies, "copy of b") }},
	{"twice", CopyRepeated, func(h *History) { show(h, "second copy") }},
	{"a key is lost", TableDiffers, func(h *History) { remove(h, table, "new") }},
	{"a deleted key returns", TableDiffers, func(h *History) { show(h, "doomed") }},
	{"an old value wins", TableDiffers, func(h *History) { show(h, "old"); remove(h, table, "new") }},
	{"an aborted value wins", TableDiffers, func(h *History) { show(h, "undone") }},
}

func has(violations []Violation, clause Clause) bool {
	return slices.ContainsFunc(violations, func(v Violation) bool { return v.Clause == clause })
}

func TestASoundHistoryPasses(t *testing.T) {
	if violations := Check(sound()); len(violations) > 0 {
		t.Fatal(violations)
	}
}

func TestEachPlantedFaultIsFound(t *testing.T) {
	for _, fault := range planted {
		h := sound()
		fault.plant(h)
		if violations := Check(h); !has(violations, fault.clause) {
			t.Errorf("%s (%s): found only %v", fault.clause, fault.name, violations)
		}
	}
}

func TestAnUncleanElectionExcusesOnlyItsPartition(t *testing.T) {
	h := sound()
	remove(h, right, "committed right")
	remove(h, copies, "copy of b")
	h.Unclean = []Partition{right, copies}
	if violations := Check(h); len(violations) > 0 {
		t.Fatal(violations)
	}
	remove(h, left, "committed left")
	if !has(Check(h), Lost) {
		t.Fatal("a loss in another partition was excused")
	}
}

func TestARunThatShowsLittleFallsShort(t *testing.T) {
	if len(new(History).Tally().Shortfalls(0)) == 0 {
		t.Fatal("an empty history is enough")
	}
	tally := Tally{{"records", 100, 50, 10}}
	if len(tally.Shortfalls(2*time.Minute)) != 0 || len(tally.Shortfalls(3*time.Minute)) != 1 {
		t.Fatal("the least does not grow with the duration")
	}
}
