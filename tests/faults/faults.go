// Each kind of fault: how it begins, what shows that it has taken effect, and how it ends.

package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"
)

type kind struct {
	name string
	// It takes unsynced writes from one node. Two such at once are more than docs/durability.md promises.
	isLossy bool
	// Returns nil if other faults have the nodes that it needs.
	begin func(*cluster, *rand.Rand) *fault
}

type fault struct {
	target string
	taken  []*node
	// Whether it has happened. For one that strikes a whole cluster, the other nodes must also notice.
	hasEffect, isNoticed func() error
	end                  func()
}

var kinds = []kind{
	{"kill", false, onBroker(kill)},
	{"kill-controller", false, onController(kill)},
	{"kill-all", false, killAll},
	{"restart", false, onBroker(restart)},
	{"freeze", false, onBroker(freeze)},
	{"freeze-controller", false, onController(freeze)},
	{"store-outage", false, storeOutage},
	{"isolate", false, onBroker(isolate)},
	{"isolate-controller", false, onController(isolate)},
	{"one-way", false, oneWay},
	{"split", false, split},
	{"mute", false, onBroker(mute)},
	{"fill-disk", false, onBroker(fillDisk)},
	{"fail-disk", true, onBroker(failDisk)},
	{"power-cut", true, powerCut},
	{"move-broker", false, keepMoving(moveBetweenBrokers)},
	{"move-disk", false, keepMoving(moveBetweenDisks)},
	{"move-shard", false, keepMoving(moveBetweenShards)},
}

type nodeFault func(*cluster, *node, *rand.Rand) *fault

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func onBroker(begin nodeFault) func(*cluster, *rand.Rand) *fault {
	return func(c *cluster, random *rand.Rand) *fault {
		free := c.those(func(n *node) bool { return n.isBroker && !n.isTaken })
		if len(free) == 0 {
			return nil
		}
		return begin(c, pick(random, free), random)
	}
}

func onController(begin nodeFault) func(*cluster, *rand.Rand) *fault {
	return func(c *cluster, random *rand.Rand) *fault {
		if c.controller.isTaken {
			return nil
		}
		return begin(c, c.controller, random)
	}
}

// isMissed holds once another broker sees that the node has lost its roles.
func (c *cluster) isMissed(n *node) func() error {
	witness := c.brokers[int(n.id)%brokerCount]
	return func() error {
		if controller, err := c.controllerOf(witness); err != nil || controller == n {
			return cmp.Or(err, fmt.Errorf("%v is still the controller", n))
		}
		states, err := witness.partitions()
		for partition, state := range states {
			if state.Leader == n.id {
				return fmt.Errorf("%v still leads %v", n, partition)
			}
		}
		return err
	}
}

func wasKilled(nodes ...*node) func() error {
	return func() error {
		survivor := slices.IndexFunc(nodes, func(n *node) bool { return n.state.ExitCode() != -1 })
		return unless(survivor < 0, "not all of %v ended by the signal", nodes)
	}
}

func killTogether(nodes ...*node) *fault {
	for _, n := range nodes {
		n.end(syscall.SIGKILL)
	}
	for _, n := range nodes {
		n.kill()
	}
	return &fault{target: fmt.Sprint(nodes), taken: nodes, hasEffect: wasKilled(nodes...), end: func() {
		for _, n := range nodes {
			n.start()
		}
	}}
}

func kill(c *cluster, n *node, _ *rand.Rand) *fault {
	f := killTogether(n)
	f.isNoticed = c.isMissed(n)
	return f
}

func killAll(c *cluster, _ *rand.Rand) *fault {
	free := c.those(func(n *node) bool { return n.isShardlog() && !n.isTaken })
	if len(free) == 0 {
		return nil
	}
	return killTogether(free...)
}

// Amid other faults a stop may take long, and is then cut short by a kill.
func restart(_ *cluster, n *node, _ *rand.Rand) *fault {
	n.end(syscall.SIGTERM)
	return &fault{target: n.name, taken: []*node{n}, hasEffect: n.hasStoppedCleanly, end: func() {
		n.kill()
		n.start()
	}}
}

func freeze(c *cluster, n *node, _ *rand.Rand) *fault {
	n.signal(syscall.SIGSTOP)
	return &fault{n.name, []*node{n}, n.isFrozen, c.isMissed(n), func() { n.signal(syscall.SIGCONT) }}
}

// Takes ZooKeeper away, or two of the three voters.
func storeOutage(c *cluster, random *rand.Rand) *fault {
	nodes := []*node{c.node(storeID)}
	if !c.isOnZooKeeper() {
		nodes = shuffled(random, c.those(func(n *node) bool { return n.isVoter }))[:2]
	}
	if slices.ContainsFunc(nodes, func(n *node) bool { return n.isTaken }) {
		return nil
	}
	if c.isOnZooKeeper() && random.IntN(2) == 0 {
		f := freeze(c, nodes[0], random)
		f.isNoticed = nil
		return f
	}
	return killTogether(nodes...)
}

func hosts(nodes ...*node) (hosts []host) {
	for _, n := range nodes {
		hosts = append(hosts, n.host)
	}
	return hosts
}

func (c *cut) asFault(format string, arguments ...any) *fault {
	return &fault{target: fmt.Sprintf(format, arguments...), hasEffect: c.hasDropped, end: c.mend}
}

func separate(these, those []*node) *fault {
	both := newCut().drop(hosts(these...), hosts(those...)).drop(hosts(those...), hosts(these...))
	return both.asFault("%v from %v", these, those)
}

func (c *cluster) others(n *node) []*node {
	return c.those(func(other *node) bool { return other != n })
}

// Clients still reach it, so it goes on as a leader that has been deposed.
func isolate(c *cluster, n *node, _ *rand.Rand) *fault {
	f := separate([]*node{n}, c.others(n))
	f.isNoticed = c.isMissed(n)
	return f
}

func oneWay(c *cluster, random *rand.Rand) *fault {
	n := pick(random, c.nodes)
	senders, receivers := []*node{n}, c.others(n)
	if random.IntN(2) == 0 {
		senders, receivers = receivers, senders
	}
	return newCut().drop(hosts(senders...), hosts(receivers...)).asFault("%v to %v", senders, receivers)
}

// Two nodes against three, or against two while the fifth reaches both sides.
func split(c *cluster, random *rand.Rand) *fault {
	nodes := shuffled(random, c.nodes)
	return separate(nodes[:2], nodes[2+random.IntN(2):])
}

// Requests arrive and their answers do not, so clients retry what has been done.
func mute(_ *cluster, n *node, _ *rand.Rand) *fault {
	return newCut().drop(hosts(n), []host{clientHost}).asFault("%v to the clients", n)
}

// One that is written to, if there is any.
func busyDisk(n *node, random *rand.Rand) disk {
	disks := shuffled(random, n.disks)
	if replicas, _ := filepath.Glob(filepath.Join(disks[0].logDir(), "[a-z]*-[0-9]")); len(replicas) == 0 {
		return disks[1]
	}
	return disks[0]
}

func fillDisk(_ *cluster, n *node, random *rand.Rand) *fault {
	d, hasLogged := busyDisk(n, random), n.willLog("is nearly full")
	d.fill()
	return &fault{target: filepath.Base(string(d)), taken: []*node{n}, hasEffect: hasLogged, end: d.makeRoom}
}

func failDisk(_ *cluster, n *node, random *rand.Rand) *fault {
	d, hasLogged := busyDisk(n, random), n.willLog("is offline")
	// A node cannot go on without its metadata log, and one that is starting may give up.
	n.mayExit.Store(n.isVoter && d == n.disks[0] || n.isReady() != nil)
	d.shutDown()
	hasEffect := func() error {
		if n.hasExited() {
			return nil
		}
		return hasLogged()
	}
	return &fault{target: filepath.Base(string(d)), taken: []*node{n}, hasEffect: hasEffect, end: func() {
		n.kill()
		d.mountAgain()
		n.start()
	}}
}

func powerCut(c *cluster, random *rand.Rand) *fault {
	free := c.those(func(n *node) bool { return n.isShardlog() && !n.isTaken })
	if len(free) == 0 {
		return nil
	}
	n := pick(random, free)
	// A host without power does not even close its connections.
	silence := newCut().drop(hosts(n), append(hosts(c.others(n)...), clientHost))
	n.kill()
	for _, d := range n.disks {
		d.shutDown()
	}
	return &fault{n.name, []*node{n}, wasKilled(n), c.isMissed(n), func() {
		for _, d := range n.disks {
			d.mountAgain()
		}
		silence.mend()
		n.start()
	}}
}
