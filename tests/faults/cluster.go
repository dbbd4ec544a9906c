// Four brokers with two disks each, and the store of their metadata.

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"faults/history"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
)

const (
	brokerCount       = 4
	replicationFactor = 3
	// The node that is no broker: ZooKeeper, or else the third voter beside brokers 1 and 2.
	storeID          = 5
	offsetPartitions = 2
)

// Short timeouts and small segments, so that a few seconds see failovers, rolls and cleans.
const commonSettings = `status.listener=:9644
auto.create.topics.enable=false
min.insync.replicas=2
broker.heartbeat.interval.ms=400
broker.session.timeout.ms=2000
initial.broker.registration.timeout.ms=600000
replica.lag.time.max.ms=2500
replica.socket.timeout.ms=3000
leader.imbalance.check.interval.seconds=3
log.cleaner.backoff.ms=1000
log.flush.offset.checkpoint.interval.ms=5000
shard.memory.bytes=33554432
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=1000
group.consumer.session.timeout.ms=4000
group.consumer.min.heartbeat.interval.ms=100
group.consumer.heartbeat.interval.ms=700
log.roll.ms=10000
transaction.state.log.num.partitions=2
`

const zooKeeperSettings = `tickTime=200
minSessionTimeout=1000
maxSessionTimeout=60000
maxClientCnxns=0
preAllocSize=1024
clientPort=2181
admin.enableServer=false
`

const javaFlags = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx128M -Djdk.net.hosts.file=/etc/hosts"

type cluster struct {
	options
	// The brokers are the first of the nodes, and ids count from 1.
	nodes, brokers []*node
	// As of the last time that the cluster was whole.
	controller *node
	partitions []history.Partition
}

func newCluster(o options) *cluster {
	c := &cluster{options: o}
	check(os.Mkdir(o.scratch(), 0o700))
	check(unix.Mount("tmpfs", o.scratch(), "tmpfs", 0, ""))
	createBridge()
	for id := int32(1); id <= storeID; id++ {
		n := &node{id: id, name: fmt.Sprintf("node-%d", id), isBroker: id <= brokerCount}
		n.isVoter = !o.isOnZooKeeper() && (id <= 2 || id == storeID)
		home := filepath.Join(o.scratch(), n.name)
		n.host = createHost(id, home+".net")
		n.logPath = filepath.Join(o.home(), n.name+".log")
		if n.isBroker {
			n.disks = []disk{createDisk(home + "-a"), createDisk(home + "-b")}
			n.client = newProber(n.bootstrap())
			c.brokers = append(c.brokers, n)
		} else if n.isVoter {
			n.disks = []disk{createDisk(home + "-a")}
		}
		c.nodes = append(c.nodes, n)
	}
	for _, n := range c.nodes {
		file := filepath.Join(o.home(), n.name+".properties")
		settings := zooKeeperSettings + "dataDir=" + filepath.Join(o.scratch(), "zookeeper")
		n.words = []string{"env", "SERVER_JVMFLAGS=" + javaFlags, o.zookeeper, "server", file}
		if n.isShardlog() {
			settings, n.words = c.settings(n), []string{o.binary, "start", file}
		}
		check(os.WriteFile(file, []byte(settings+"\n"), 0o644))
	}
	return c
}

func (n *node) isShardlog() bool { return n.isBroker || n.isVoter }

func (c *cluster) settings(n *node) string {
	var logDirs, roles, listeners, voters []string
	for _, d := range n.disks {
		logDirs = append(logDirs, d.logDir())
	}
	if n.isBroker {
		roles, listeners = append(roles, "broker"), append(listeners, "PLAINTEXT://"+n.bootstrap())
	}
	if n.isVoter {
		roles, listeners = append(roles, "controller"), append(listeners, "CONTROLLER://"+n.address+":9093")
	}
	lines := []string{
		fmt.Sprint("node.id=", n.id),
		fmt.Sprint("offsets.topic.num.partitions=", offsetPartitions),
		"shard.cores=" + twoCores(),
		"log.dirs=" + strings.Join(logDirs, ","),
		"listeners=" + strings.Join(listeners, ","),
	}
	if c.isOnZooKeeper() {
		lines = append(lines, "zookeeper.connect="+c.node(storeID).address+":2181/shardlog",
			"zookeeper.session.timeout.ms=2500", "zookeeper.connection.timeout.ms=600000")
	} else {
		for _, voter := range c.those(func(n *node) bool { return n.isVoter }) {
			voters = append(voters, fmt.Sprintf("%d@%s:9093", voter.id, voter.address))
		}
		lines = append(lines, "process.roles="+strings.Join(roles, ","),
			"controller.listener.names=CONTROLLER", "controller.quorum.voters="+strings.Join(voters, ","))
	}
	return commonSettings + strings.Join(lines, "\n")
}

// The same one twice, if there is no other.
func twoCores() string {
	var allowed unix.CPUSet
	check(unix.SchedGetaffinity(0, &allowed))
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return fmt.Sprintf("%d,%d", cores[0], cores[len(cores)-1])
}

func (c *cluster) node(id int32) *node { return c.nodes[id-1] }

func (c *cluster) those(are func(*node) bool) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !are(n) })
}

// ask sends a request once, to this very broker.
func ask[Response kmsg.Response](broker *node, request kmsg.Request) (Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	answer, err := broker.client.SeedBrokers()[0].Request(ctx, request)
	response, _ := answer.(Response)
	return response, err
}

const requestTimeout = 2 * time.Second

func (n *node) metadata() (*kmsg.MetadataResponse, error) {
	return ask[*kmsg.MetadataResponse](n, kmsg.NewPtrMetadataRequest())
}

// The broker's view of every partition.
func (n *node) partitions() (map[history.Partition]kmsg.MetadataResponseTopicPartition, error) {
	metadata, err := n.metadata()
	if err != nil {
		return nil, err
	}
	states := map[history.Partition]kmsg.MetadataResponseTopicPartition{}
	for _, topic := range metadata.Topics {
		for _, state := range topic.Partitions {
			states[history.Partition{Topic: *topic.Topic, Index: state.Partition}] = state
		}
	}
	return states, nil
}

// The active controller, as this broker knows it.
func (c *cluster) controllerOf(broker *node) (*node, error) {
	var id int32
	if c.isOnZooKeeper() {
		metadata, err := broker.metadata()
		if err != nil {
			return nil, err
		}
		id = metadata.ControllerID
	} else {
		request := kmsg.NewPtrDescribeQuorumRequest()
		request.Topics = []kmsg.DescribeQuorumRequestTopic{
			{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
		}
		quorum, err := ask[*kmsg.DescribeQuorumResponse](broker, request)
		if err != nil {
			return nil, err
		}
		if len(quorum.Topics) > 0 && kerr.ErrorForCode(quorum.Topics[0].Partitions[0].ErrorCode) == nil {
			id = quorum.Topics[0].Partitions[0].LeaderID
		}
	}
	if id < 1 {
		return nil, fmt.Errorf("%v knows no controller", broker)
	}
	return c.node(id), nil
}

// isWhole holds if every node is ready, and every broker sees one controller and full in-sync sets.
func (c *cluster) isWhole() error {
	for _, n := range c.those((*node).isShardlog) {
		if err := n.isReady(); err != nil {
			return err
		}
	}
	for place, broker := range c.brokers {
		states, err := broker.partitions()
		if err != nil {
			return err
		}
		c.partitions = nil
		for partition, state := range states {
			if state.Leader < 0 || len(state.ISR) != replicationFactor || len(state.Replicas) != replicationFactor {
				return fmt.Errorf("%v sees %v led by %d, with %v of %v in sync", broker, partition, state.Leader, state.ISR, state.Replicas)
			}
			c.partitions = append(c.partitions, partition)
		}
		controller, err := c.controllerOf(broker)
		if err != nil {
			return err
		}
		if place > 0 && controller != c.controller {
			return fmt.Errorf("both %v and %v are said to be the controller", controller, c.controller)
		}
		c.controller = controller
	}
	slices.SortFunc(c.partitions, func(a, b history.Partition) int { return strings.Compare(a.String(), b.String()) })
	return nil
}
