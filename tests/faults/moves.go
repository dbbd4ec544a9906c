// Moves of partitions between brokers, disks and shards, as an operator would order them.

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A move returns nil once it has seen the partition in its new place.
type move func(context.Context, *cluster, *rand.Rand) error

// Moves that are done, over the whole run.
var movesSeen atomic.Int64

// keepMoving makes a fault of one move after another, so that the next faults strike some midway.
func keepMoving(m move) func(*cluster, *rand.Rand) *fault {
	return func(c *cluster, random *rand.Rand) *fault {
		var hasMoved atomic.Bool
		var lastError atomic.Pointer[error]
		movers := newCrew()
		movers.repeat(200*time.Millisecond, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			if err := m(ctx, c, random); err != nil {
				lastError.Store(&err)
			} else {
				hasMoved.Store(true)
				movesSeen.Add(1)
			}
		})
		hasEffect := func() error {
			if err := lastError.Load(); err != nil && !hasMoved.Load() {
				return *err
			}
			return unless(hasMoved.Load(), "nothing has moved")
		}
		return &fault{target: "partitions", hasEffect: hasEffect, end: movers.stop}
	}
}

func moveBetweenBrokers(ctx context.Context, c *cluster, random *rand.Rand) error {
	partition, broker := pick(random, c.partitions), pick(random, c.brokers)
	states, err := broker.partitions()
	if err != nil {
		return err
	}
	var replicas []int32
	for _, n := range shuffled(random, c.brokers)[:replicationFactor] {
		replicas = append(replicas, n.id)
	}
	if !slices.ContainsFunc(replicas, func(id int32) bool { return !slices.Contains(states[partition].Replicas, id) }) {
		return errors.New("the same brokers were drawn")
	}
	var request kadm.AlterPartitionAssignmentsReq
	request.Assign(partition.Topic, partition.Index, replicas)
	answers, err := kadm.NewClient(broker.client).AlterPartitionAssignments(ctx, request)
	if err = errors.Join(err, answers.Error()); err != nil {
		return err
	}
	for pause(ctx, 100*time.Millisecond) {
		if states, _ := broker.partitions(); slices.Equal(states[partition].Replicas, replicas) {
			return nil
		}
	}
	return fmt.Errorf("%v has not reached %v", partition, replicas)
}

// A row of `shardlog layout --partitions`.
type placement struct {
	Topic     string
	Partition int32
	Shard     int
	Directory string
}

func (c *cluster) layout(ctx context.Context, broker *node, words ...string) (string, error) {
	words = append([]string{"layout", "--bootstrap-server", broker.bootstrap()}, words...)
	return output(exec.CommandContext(ctx, c.binary, words...))
}

func (c *cluster) placements(ctx context.Context, broker *node) ([]placement, error) {
	var tables struct{ Partitions []placement }
	printed, err := c.layout(ctx, broker, "--partitions", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(printed), &tables)
	}
	if err == nil && len(tables.Partitions) == 0 {
		err = fmt.Errorf("%v has no partitions", broker)
	}
	return tables.Partitions, err
}

// `change` edits a placement, and returns the option that asks for that.
func moveWithinBroker(ctx context.Context, c *cluster, random *rand.Rand, change func(*node, *placement) string) error {
	broker := pick(random, c.brokers)
	placements, err := c.placements(ctx, broker)
	if err != nil {
		return err
	}
	wanted := pick(random, placements)
	option := change(broker, &wanted)
	if _, err := c.layout(ctx, broker, "move", wanted.Topic, fmt.Sprint(wanted.Partition), option); err != nil {
		return err
	}
	if placements, err = c.placements(ctx, broker); err != nil {
		return err
	}
	return unless(slices.Contains(placements, wanted), "%v lacks %+v", broker, wanted)
}

func moveBetweenShards(ctx context.Context, c *cluster, random *rand.Rand) error {
	return moveWithinBroker(ctx, c, random, func(_ *node, p *placement) string {
		p.Shard = 1 - p.Shard
		return fmt.Sprint("--shard=", p.Shard)
	})
}

func moveBetweenDisks(ctx context.Context, c *cluster, random *rand.Rand) error {
	return moveWithinBroker(ctx, c, random, func(broker *node, p *placement) string {
		other := slices.IndexFunc(broker.disks, func(d disk) bool { return d.logDir() != p.Directory })
		p.Directory = broker.disks[other].logDir()
		return "--dir=" + p.Directory
	})
}
