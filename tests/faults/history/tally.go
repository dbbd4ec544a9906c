package history

import (
	"fmt"
	"strings"
	"time"
)

// Count is how often something happened that the checker needs to have happened.
type Count struct {
	What string
	Seen int
	// The least for each minute of faults, and for any run.
	perMinute, least int
}

type Tally []Count

func count[T any](events []T, is func(T) bool) (seen int) {
	for _, event := range events {
		if is(event) {
			seen++
		}
	}
	return seen
}

func (h *History) Tally() Tally {
	sends := func(outcome Outcome) int {
		return count(h.Sends, func(s *Send) bool { return s.Outcome == outcome })
	}
	transactions := func(is func(*Transaction) bool) int { return count(h.Transactions, is) }
	return Tally{
		{"records acknowledged", sends(Acknowledged), 300, 100},
		{"refused", sends(Refused), 0, 1},
		{"unknown", sends(Unknown), 0, 0},
		{"reads", len(h.Reads), 300, 100},
		{"transactions committed", transactions(func(t *Transaction) bool { return t.Outcome == Acknowledged && t.Group == "" }), 10, 5},
		{"committed with offsets", transactions(func(t *Transaction) bool { return t.Outcome == Acknowledged && t.Group != "" }), 5, 2},
		{"aborted", transactions(func(t *Transaction) bool { return t.Outcome == Refused && !t.IsFenced }), 1, 1},
		{"fenced", transactions(func(t *Transaction) bool { return t.IsFenced }), 0, 1},
		{"undecided", transactions(func(t *Transaction) bool { return t.Outcome == Unknown }), 0, 0},
		{"offsets committed", count(h.Commits, func(c Commit) bool { return c.Outcome == Acknowledged }), 10, 5},
		{"stale commits", count(h.Commits, func(c Commit) bool { return c.IsStale && c.Outcome == Refused }), 0, 1},
		{"offsets fetched", count(h.OffsetFetches, func(f OffsetFetch) bool { return f.CommitID != "" }), 10, 5},
		{"end offsets", len(h.EndOffsets), 10, 5},
	}
}

// Shortfalls says why a run whose faults took this long shows too little.
func (t Tally) Shortfalls(faults time.Duration) (reasons []string) {
	for _, c := range t {
		if least := max(c.least, int(float64(c.perMinute)*faults.Minutes())); c.Seen < least {
			reasons = append(reasons, fmt.Sprintf("only %d %s, not %d", c.Seen, c.What, least))
		}
	}
	return reasons
}

func (t Tally) String() string {
	var parts []string
	for _, c := range t {
		parts = append(parts, fmt.Sprintf("%d %s", c.Seen, c.What))
	}
	return strings.Join(parts, ", ")
}
