// Hosts that are network namespaces, on a bridge that leads nowhere else.

package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

type host struct {
	address string
	// The file that holds its namespace.
	namespace string
}

// This process, with the bridge.
var clientHost = host{"192.0.2.254", "/proc/1/ns/net"}

func createBridge() {
	clientHost.script("ip -batch -", `link set lo up
		link add name hub address 02:00:00:00:00:fe type bridge
		address add %s/24 dev hub
		link set hub up`, clientHost.address)
}

func createHost(number int32, namespace string) host {
	h := host{fmt.Sprintf("192.0.2.%d", number), namespace}
	check(os.WriteFile(namespace, nil, 0o600))
	check(execute("unshare", "--net="+namespace, "true"))
	clientHost.script("ip -batch -", `link add name port%d type veth peer name wire netns %s
		link set port%[1]d master hub up`, number, namespace)
	h.script("ip -batch -", `link set lo up
		address add %s/24 dev wire
		link set wire up`, h.address)
	return h
}

func (h host) command(words ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + h.namespace}, words...)...)
}

func (h host) script(program, format string, arguments ...any) string {
	command := h.command(strings.Fields(program)...)
	command.Stdin = strings.NewReader(fmt.Sprintf(format, arguments...) + "\n")
	return must(output(command))
}

// A cut drops packets where they arrive, so their sender learns nothing.
type cut struct {
	table     string
	receivers []host
}

var cutsMade int

func newCut() *cut {
	cutsMade++
	return &cut{table: fmt.Sprintf("cut%d", cutsMade)}
}

func (c *cut) drop(senders, receivers []host) *cut {
	var addresses []string
	for _, sender := range senders {
		addresses = append(addresses, sender.address)
	}
	for _, receiver := range receivers {
		receiver.script("nft -f -", `table ip %s {
			chain input { type filter hook input priority 0; ip saddr { %s } counter drop; }
		}`, c.table, strings.Join(addresses, ", "))
	}
	c.receivers = append(c.receivers, receivers...)
	return c
}

var someDropped = regexp.MustCompile(`counter packets [1-9]`)

func (c *cut) hasDropped() error {
	for _, receiver := range c.receivers {
		if someDropped.MatchString(receiver.script("nft -f -", "list table ip %s", c.table)) {
			return nil
		}
	}
	return fmt.Errorf("no packet was dropped")
}

func (c *cut) mend() {
	for _, receiver := range c.receivers {
		receiver.script("nft -f -", "delete table ip %s", c.table)
	}
}
