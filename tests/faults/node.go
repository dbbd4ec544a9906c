// One server's process and log, over all its starts.

package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type node struct {
	host
	id                int32
	name              string
	isBroker, isVoter bool
	words             []string
	logPath           string
	disks             []disk
	// Has this broker as its only seed.
	client *kgo.Client
	// A fault has it, so no other may touch its process or its disks.
	isTaken bool
	*process
}

type process struct {
	handle *os.Process
	// Closed once `state` is set.
	exited  chan struct{}
	state   *os.ProcessState
	mayExit atomic.Bool
}

func (n *node) String() string    { return n.name }
func (n *node) bootstrap() string { return n.address + ":9092" }

func (n *node) start() {
	log := must(os.OpenFile(n.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644))
	defer log.Close()
	fmt.Fprintf(log, "==== started at %v\n", now())
	command := n.command(n.words...)
	command.Stdout, command.Stderr = log, log
	// The environment could hold settings.
	command.Env = []string{"RUST_BACKTRACE=1"}
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		command.Env = append(command.Env, name+"="+os.Getenv(name))
	}
	check(command.Start())
	p := &process{handle: command.Process, exited: make(chan struct{})}
	n.process = p
	go func() {
		_ = command.Wait()
		p.state = command.ProcessState
		if !p.mayExit.Load() {
			fail("%v exited unasked: %v", n, p.state)
		}
		// A crash is no way to obey.
		if status := p.state.Sys().(syscall.WaitStatus); status.ExitStatus() > 1 ||
			status.Signaled() && status.Signal() != syscall.SIGKILL && status.Signal() != syscall.SIGTERM {
			fail("%v crashed: %v", n, p.state)
		}
		close(p.exited)
	}()
}

// It may have exited already.
func (p *process) signal(signal syscall.Signal) { _ = p.handle.Signal(signal) }

func (p *process) end(signal syscall.Signal) {
	p.mayExit.Store(true)
	p.signal(signal)
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (n *node) kill() {
	n.end(syscall.SIGKILL)
	select {
	case <-n.exited:
	case <-time.After(patience):
		fail("%v outlives SIGKILL", n)
	}
}

func (n *node) hasStoppedCleanly() error {
	if !n.hasExited() {
		return fmt.Errorf("%v still runs", n)
	}
	return unless(n.state.Success(), "%v ended with %v", n, n.state)
}

func (n *node) isFrozen() error {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.handle.Pid))
	return unless(strings.Contains(string(status), "State:\tT"), "%v is not frozen", n)
}

// It uses no proxy, whatever the environment says.
var statusClient = http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 2 * time.Second}

func (n *node) isReady() error {
	response, err := statusClient.Get("http://" + n.address + ":9644/ready")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return unless(response.StatusCode == http.StatusOK, "%v is not ready", n)
}

func (n *node) log() string {
	text, _ := os.ReadFile(n.logPath)
	return string(text)
}

// willLog returns a test of whether the text has been logged since this call.
func (n *node) willLog(text string) func() error {
	from := len(n.log())
	return func() error {
		return unless(strings.Contains(n.log()[from:], text), "%v has not logged %q", n, text)
	}
}
