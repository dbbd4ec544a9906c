// Commands, waiting and giving up.

package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// How long anything that must happen may take, on a machine that is busy with other things.
const patience = 90 * time.Second

var startedAt = time.Now()

func now() time.Duration { return time.Since(startedAt) }

// Receives the first reason for which the run cannot go on.
var failures = make(chan string, 1)

// fail ends the run, and does not return.
func fail(format string, arguments ...any) {
	failures <- fmt.Sprintf(format, arguments...)
	select {}
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func output(command *exec.Cmd) (string, error) {
	var complaint strings.Builder
	command.Stderr = &complaint
	printed, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", command.Args, err, strings.TrimSpace(complaint.String()))
	}
	return string(printed), err
}

func execute(words ...string) error {
	_, err := output(exec.Command(words[0], words[1:]...))
	return err
}

// within tries until there is no error or no time, and returns the last error.
func within(limit time.Duration, try func() error) error {
	for deadline := now() + limit; ; time.Sleep(150 * time.Millisecond) {
		if err := try(); err == nil || now() > deadline {
			return err
		}
	}
}

func await(what string, try func() error) {
	if err := within(patience, try); err != nil {
		fail("waited %v for %s: %v", patience, what, err)
	}
}

func unless(holds bool, format string, arguments ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, arguments...)
}
