package history

import (
	"fmt"
	"slices"
)

// Clause is one part of an invariant, and begins with that one's number in docs/testing.md.
type Clause string

const (
	Lost           Clause = "1: an acknowledged record is lost"
	NeverSent      Clause = "1: a record is read that was not sent"
	RefusedRead    Clause = "1: a refused record is read"
	TwoValues      Clause = "2: an offset has two values"
	TwoOffsets     Clause = "2: a record has two offsets"
	Reordered      Clause = "2: a producer's records are out of order"
	Rewound        Clause = "3: a reader's offsets do not rise"
	Skipped        Clause = "3: a reader skips a record"
	EndFell        Clause = "3: an end offset goes backwards"
	EpochFell      Clause = "3: leader epochs fall along a log"
	OpenRead       Clause = "4: an open transaction is read"
	AbortedRead    Clause = "4: an aborted transaction is read"
	Torn           Clause = "4: a transaction shows in part"
	CommitLost     Clause = "4: a committed transaction is missing"
	OffsetsTorn    Clause = "4: a transaction's offsets and records disagree"
	FencedCommit   Clause = "4: a fenced producer commits"
	OffsetLost     Clause = "5: an acknowledged offset is lost"
	OffsetInvented Clause = "5: an offset was never committed"
	StaleCommit    Clause = "5: a stale or refused commit takes effect"
	CopyMissing    Clause = "5: an input has no output"
	CopyRepeated   Clause = "5: an input has several outputs"
	TableDiffers   Clause = "6: a compacted log folds to the wrong table"
)

type Violation struct {
	Clause Clause
	Detail string
}

func (v Violation) String() string { return fmt.Sprintf("invariant %s: %s", v.Clause, v.Detail) }

type checker struct {
	*History
	sends        map[string]*Send
	transactions map[string]*Transaction
	replicas     map[Partition][]Replica
	// The transactions that their producers, or the final reads, show to be committed.
	committed  map[string]bool
	violations []Violation
}

// Check returns every violation, but for those in partitions that had an unclean election.
func Check(h *History) []Violation {
	c := checker{
		History:      h,
		sends:        map[string]*Send{},
		transactions: map[string]*Transaction{},
		replicas:     map[Partition][]Replica{},
		committed:    map[string]bool{},
	}
	for _, send := range h.Sends {
		c.sends[send.ID] = send
	}
	for _, transaction := range h.Transactions {
		c.transactions[transaction.ID] = transaction
		c.committed[transaction.ID] = transaction.Outcome == Acknowledged
	}
	for _, replica := range h.Replicas {
		c.replicas[replica.Partition] = append(c.replicas[replica.Partition], replica)
		for _, record := range replica.Committed {
			if t := c.transactionOf(record.ID); t != nil && t.Outcome == Unknown && !c.isExcused(replica.Partition) {
				c.committed[t.ID] = true
			}
		}
	}

	reads := slices.Concat(h.Reads, finalReads(h.Replicas))
	c.checkDurability()
	c.checkOrigins(reads)
	c.checkOffsets(reads)
	c.checkReaders(reads)
	c.checkEndOffsets()
	c.checkIsolation(reads)
	c.checkAtomicity()
	c.checkCommits()
	c.checkPipelines()
	c.checkTables()
	return c.violations
}

func (c *checker) report(clause Clause, partition Partition, format string, arguments ...any) {
	if !c.isExcused(partition) {
		detail := fmt.Sprintf("%v: %s", partition, fmt.Sprintf(format, arguments...))
		c.violations = append(c.violations, Violation{clause, detail})
	}
}

func (c *checker) isExcused(partition Partition) bool { return slices.Contains(c.Unclean, partition) }

// Nil for a record that is in none.
func (c *checker) transactionOf(recordID string) *Transaction {
	if send := c.sends[recordID]; send != nil {
		return c.transactions[send.Transaction]
	}
	return nil
}

func (c *checker) isCommitted(send *Send) bool {
	return send.Transaction == "" || c.committed[send.Transaction]
}

const afterAll = Time(1 << 62)

func finalReads(replicas []Replica) (reads []Read) {
	for _, replica := range replicas {
		add := func(isolation string, records []Record) {
			reader := fmt.Sprintf("the final %s read of broker %d", isolation, replica.Broker)
			for _, record := range records {
				reads = append(reads, Read{record, reader, replica.Partition, isolation == "committed", afterAll})
			}
		}
		add("uncommitted", replica.All)
		add("committed", replica.Committed)
	}
	return reads
}

// The place of the first record at or after an offset.
func search(records []Record, offset int64) int {
	place, _ := slices.BinarySearchFunc(records, offset, func(r Record, offset int64) int { return int(r.Offset - offset) })
	return place
}

func holds(records []Record, send *Send) bool {
	place := search(records, send.Offset)
	return place < len(records) && records[place].Offset == send.Offset && records[place].ID == send.ID
}
