// Invariants 4 and 5: transactions, and committed offsets.

package history

func (c *checker) checkIsolation(reads []Read) {
	for _, read := range reads {
		switch t := c.transactionOf(read.ID); {
		case t == nil || !read.IsReadCommitted:
		case t.IsFenced:
			c.report(FencedCommit, read.Partition, "%s got %s of %s", read.Reader, read.ID, t.ID)
		case t.Outcome == Refused || t.CommitAt == 0:
			c.report(AbortedRead, read.Partition, "%s got %s of %s", read.Reader, read.ID, t.ID)
		case read.At < t.CommitAt:
			c.report(OpenRead, read.Partition, "%s got %s at %v, before the commit at %v", read.Reader, read.ID, read.At, t.CommitAt)
		case !c.committed[t.ID]:
			c.report(Torn, read.Partition, "%s got %s of %s, which no final read has", read.Reader, read.ID, t.ID)
		}
	}
}

// A client commits only once all its records are acknowledged.
func (c *checker) checkAtomicity() {
	for _, send := range c.Sends {
		t := c.transactions[send.Transaction]
		if t == nil || !c.committed[t.ID] || send.Outcome != Acknowledged {
			continue
		}
		if t.IsFenced {
			c.report(FencedCommit, send.Partition, "%s is committed", t.ID)
			continue
		}
		clause := Torn
		if t.Outcome == Acknowledged {
			clause = CommitLost
		}
		for _, replica := range c.replicas[send.Partition] {
			if !replica.IsCompacted && !holds(replica.Committed, send) {
				c.report(clause, send.Partition, "broker %d does not show %s of %s", replica.Broker, send.ID, t.ID)
			}
		}
	}
}

func (c *checker) checkCommits() {
	commits := map[stream][]Commit{}
	for _, commit := range c.Commits {
		key := stream{commit.Group, commit.Partition}
		commits[key] = append(commits[key], commit)
		if commit.IsStale && commit.Outcome == Acknowledged {
			c.report(StaleCommit, commit.Partition, "%s acknowledged %s", commit.Group, commit.ID)
		}
	}
	for _, fetch := range c.OffsetFetches {
		// The one that was returned, and the last to begin of those acknowledged before the fetch.
		var returned, newest *Commit
		candidates := commits[stream{fetch.Group, fetch.Partition}]
		for place := range candidates {
			commit := &candidates[place]
			if commit.ID == fetch.CommitID {
				returned = commit
			}
			if commit.Outcome == Acknowledged && commit.End < fetch.Start && (newest == nil || commit.Start > newest.Start) {
				newest = commit
			}
		}
		switch {
		case fetch.CommitID == "" && fetch.Offset < 0:
			if newest != nil {
				c.report(OffsetLost, fetch.Partition, "%+v follows %+v", fetch, *newest)
			}
		case returned == nil || returned.Offset != fetch.Offset || returned.Start > fetch.End:
			c.report(OffsetInvented, fetch.Partition, "%+v", fetch)
		case returned.IsStale || returned.Outcome == Refused:
			c.report(StaleCommit, fetch.Partition, "%+v returns %+v", fetch, *returned)
		case returned.Outcome == Acknowledged && !returned.WasRetried && newest != nil && returned.End < newest.Start:
			c.report(OffsetLost, fetch.Partition, "%+v follows %+v", fetch, *newest)
		}
	}
}

// The run ends only once every pipeline is idle.
func (c *checker) checkPipelines() {
	for _, pipeline := range c.Pipelines {
		// An output that went to an excused partition may or may not be there.
		copies, isExcused := map[string]int{}, map[string]bool{}
		for _, send := range c.Sends {
			if send.Partition.Topic == pipeline.Output && c.isExcused(send.Partition) {
				isExcused[send.CopyOf] = true
			}
		}
		for partition, replicas := range c.replicas {
			for _, record := range replicas[0].Committed {
				if t := c.transactionOf(record.ID); partition.Topic == pipeline.Output && t != nil && t.Group == pipeline.Group {
					copies[c.sends[record.ID].CopyOf]++
				}
			}
		}
		for partition, replicas := range c.replicas {
			if partition.Topic != pipeline.Input {
				continue
			}
			for _, input := range replicas[0].Committed {
				switch count := copies[input.ID]; {
				case isExcused[input.ID]:
				case count == 0:
					c.report(CopyMissing, partition, "%s did not copy %s at %d", pipeline.Group, input.ID, input.Offset)
				case count > 1:
					c.report(CopyRepeated, partition, "%s copied %s at %d %d times", pipeline.Group, input.ID, input.Offset, count)
				case input.Offset >= pipeline.Offsets[partition.Index]:
					c.report(OffsetsTorn, partition, "%s copied %d, and is at %d", pipeline.Group, input.Offset, pipeline.Offsets[partition.Index])
				}
			}
		}
	}
}
