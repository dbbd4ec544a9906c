// franz-go as a member of a group.

package main

import (
	"context"
	"log"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var franzProtocols = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
	"consumer":    {kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer()},
}

func (d franzDriver) runMember(ctx context.Context, m member) {
	options := append([]kgo.Opt{
		kgo.ConsumerGroup(m.group),
		kgo.ConsumeTopics(m.subscription),
		kgo.SessionTimeout(m.sessionTimeout),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.AutoCommitInterval(commitInterval),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			m.report("assigned", partitions)
		}),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				log.Println(m.name, err)
			}
			m.report("revoked", partitions)
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			m.report("lost", partitions)
		}),
	}, franzProtocols[m.protocol]...)
	if m.isStatic {
		options = append(options, kgo.InstanceID(m.name))
	}
	if strings.HasPrefix(m.subscription, "^") {
		options = append(options, kgo.ConsumeRegex(), kgo.MetadataMaxAge(500*time.Millisecond))
	}

	client := d.client(options...)
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { log.Println(m.name, err) })
		fetches.EachRecord(func(r *kgo.Record) { m.reportRead(r.Topic, r.Partition, r.Offset) })
		client.AllowRebalance()
	}
}
