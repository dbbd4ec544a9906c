// What fails a run that has reached its end.

package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"syscall"

	"faults/history"
)

// stop requires clean exits.
func (c *cluster) stop() {
	for _, n := range c.those((*node).isShardlog) {
		n.end(syscall.SIGTERM)
	}
	for _, n := range c.those((*node).isShardlog) {
		await("a clean stop", n.hasStoppedCleanly)
	}
}

var panicLine = regexp.MustCompile(`.*panicked.*\n?.*`)

func (c *cluster) panics() (lines []string) {
	for _, n := range c.nodes {
		for _, line := range panicLine.FindAllString(n.log(), 3) {
			lines = append(lines, fmt.Sprintf("%v: %s", n, line))
		}
	}
	return lines
}

var uncleanLine = regexp.MustCompile(`unclean election: broker \d+ leads (\S+)-(\d+),`)

func (c *cluster) uncleanElections() (partitions []history.Partition) {
	for _, n := range c.nodes {
		for _, match := range uncleanLine.FindAllStringSubmatch(n.log(), -1) {
			index, _ := strconv.Atoi(match[2])
			partitions = append(partitions, history.Partition{Topic: match[1], Index: int32(index)})
		}
	}
	return partitions
}

// The first few of each clause.
func violations(h *history.History) (lines []string) {
	const shown = 3
	counts := map[history.Clause]int{}
	for _, violation := range history.Check(h) {
		if counts[violation.Clause]++; counts[violation.Clause] <= shown {
			lines = append(lines, violation.String())
		}
	}
	for clause, count := range counts {
		if count > shown {
			lines = append(lines, fmt.Sprintf("invariant %s: %d times in all", clause, count))
		}
	}
	return lines
}

// What the checker had no chance to find.
func blindSpots(h *history.History) (lines []string) {
	if len(h.Unclean) > 1 {
		lines = append(lines, fmt.Sprintf("unclean elections excuse too much: %v", h.Unclean))
	}
	if !slices.ContainsFunc(h.Replicas, func(r history.Replica) bool { return r.IsCompacted && r.All[0].Offset > 0 }) {
		lines = append(lines, "no log was compacted")
	}
	return lines
}
