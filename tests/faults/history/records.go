// Invariants 1, 2, 3 and 6: what logs hold, and what readers see of them.

package history

import (
	"maps"
	"slices"
)

func (c *checker) checkDurability() {
	for _, send := range c.Sends {
		if send.Outcome != Acknowledged {
			continue
		}
		if len(c.replicas[send.Partition]) == 0 {
			c.report(Lost, send.Partition, "there is no final read for %s", send.ID)
		}
		for _, replica := range c.replicas[send.Partition] {
			isThere := holds(replica.All, send) && (send.Transaction != "" || holds(replica.Committed, send))
			if !isThere && !replica.IsCompacted {
				c.report(Lost, send.Partition, "broker %d lacks %s at %d", replica.Broker, send.ID, send.Offset)
			}
		}
	}
}

func (c *checker) checkOrigins(reads []Read) {
	for _, read := range reads {
		switch send := c.sends[read.ID]; {
		case send == nil || send.Content != read.Content || send.Partition != read.Partition:
			c.report(NeverSent, read.Partition, "%s got %+v", read.Reader, read.Record)
		case send.Outcome == Refused:
			c.report(RefusedRead, read.Partition, "%s got %s at %d", read.Reader, read.ID, read.Offset)
		}
	}
}

type position struct {
	partition Partition
	offset    int64
}

func (c *checker) checkOffsets(reads []Read) {
	ids, offsets, epochs := map[position]string{}, map[string]int64{}, map[position]int32{}
	note := func(at position, id, witness string) {
		if other, isKnown := ids[at]; isKnown && other != id {
			c.report(TwoValues, at.partition, "%s has %s at %d, where %s was", witness, id, at.offset, other)
		}
		if other, isKnown := offsets[id]; isKnown && other != at.offset {
			c.report(TwoOffsets, at.partition, "%s has %s at %d, which was at %d", witness, id, at.offset, other)
		}
		ids[at], offsets[id] = id, at.offset
	}
	for _, send := range c.Sends {
		if send.Outcome == Acknowledged {
			note(position{send.Partition, send.Offset}, send.ID, "its producer")
		}
	}
	for _, read := range reads {
		at := position{read.Partition, read.Offset}
		note(at, read.ID, read.Reader)
		if other, isKnown := epochs[at]; isKnown && other != read.LeaderEpoch {
			c.report(TwoValues, at.partition, "%s has epoch %d at %d, not %d", read.Reader, read.LeaderEpoch, at.offset, other)
		}
		epochs[at] = read.LeaderEpoch
	}

	previous := map[stream]*Send{}
	for _, send := range c.Sends {
		if offset, isKnown := offsets[send.ID]; isKnown {
			key := stream{send.Producer, send.Partition}
			if last := previous[key]; last != nil && offsets[last.ID] > offset {
				c.report(Reordered, send.Partition, "%s is at %d, and %s at %d", last.ID, offsets[last.ID], send.ID, offset)
			}
			previous[key] = send
		}
	}
}

// One client's records in one partition.
type stream struct {
	client    string
	partition Partition
}

func (c *checker) checkReaders(reads []Read) {
	// What a reader must be given: in a compacted log, only what no clean may remove.
	due := map[bool]map[Partition][]Record{false: {}, true: {}}
	for partition, replicas := range c.replicas {
		all, committed := replicas[0].All, replicas[0].Committed
		if replicas[0].IsCompacted {
			committed = slices.SortedFunc(maps.Values(fold(committed)), func(a, b Record) int { return int(a.Offset - b.Offset) })
			all = committed
		}
		due[false][partition], due[true][partition] = all, committed
	}
	previous := map[stream]Record{}
	for _, read := range reads {
		key := stream{read.Reader, read.Partition}
		last, hasRead := previous[key]
		previous[key] = read.Record
		if !hasRead {
			continue
		}
		records := due[read.IsReadCommitted][read.Partition]
		switch next := search(records, last.Offset+1); {
		case read.Offset <= last.Offset:
			c.report(Rewound, read.Partition, "%s got %d after %d", read.Reader, read.Offset, last.Offset)
		case next < len(records) && records[next].Offset < read.Offset:
			c.report(Skipped, read.Partition, "%s went from %d to %d, over %s", read.Reader, last.Offset, read.Offset, records[next].ID)
		case read.LeaderEpoch < last.LeaderEpoch:
			c.report(EpochFell, read.Partition, "%s got epoch %d at %d, after %d", read.Reader, read.LeaderEpoch, read.Offset, last.LeaderEpoch)
		}
	}
}

func (c *checker) checkEndOffsets() {
	previous := map[Partition]EndOffset{}
	for _, end := range c.EndOffsets {
		last := previous[end.Partition]
		if end.LeaderEpoch < last.LeaderEpoch {
			continue // A leader that is cut off does not know that it has been deposed.
		}
		if end.Offset < last.Offset {
			c.report(EndFell, end.Partition, "%+v follows %+v", end, last)
		}
		previous[end.Partition] = end
	}
}

func fold(records []Record) map[string]Record {
	table := map[string]Record{}
	for _, record := range records {
		if record.IsTombstone {
			delete(table, record.Key)
		} else {
			table[record.Key] = record
		}
	}
	return table
}

func (c *checker) checkTables() {
	for _, replica := range c.Replicas {
		if replica.IsCompacted {
			c.checkTable(replica)
		}
	}
}

func (c *checker) checkTable(replica Replica) {
	latest, mayBeDeleted := map[string]*Send{}, map[string]bool{}
	for _, send := range c.Sends {
		if send.Partition != replica.Partition || !c.isCommitted(send) {
			continue
		}
		if last := latest[send.Key]; send.Outcome == Acknowledged && (last == nil || last.Offset < send.Offset) {
			latest[send.Key] = send
		}
		if send.Outcome == Unknown && send.IsTombstone {
			mayBeDeleted[send.Key] = true
		}
	}
	table := fold(replica.Committed)
	for key, want := range latest {
		got, isThere := table[key]
		isRight := got.ID == want.ID
		if !isThere {
			isRight = want.IsTombstone || mayBeDeleted[key]
		} else if send := c.sends[got.ID]; send != nil && send.Outcome == Unknown {
			isRight = got.Offset > want.Offset
		}
		if !isRight {
			c.report(TableDiffers, replica.Partition, "broker %d has %+v for %s, not %+v", replica.Broker, got, key, *want)
		}
	}
}
