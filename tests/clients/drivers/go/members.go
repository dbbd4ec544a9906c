// What the members of groups share, whichever client runs them.

package main

import (
	"bufio"
	"context"
	"fmt"
	"iter"
	"os"
	"strings"
	"time"
)

const (
	heartbeatInterval = 200 * time.Millisecond
	commitInterval    = 300 * time.Millisecond
)

type member struct {
	name, group, subscription, protocol string
	sessionTimeout                      time.Duration
	isStatic                            bool
}

func serveMembers(d driver) {
	leave := map[string]context.CancelFunc{}
	for words := range inputWords() {
		if words[0] == "leave" {
			leave[words[1]]()
			continue
		}
		m := member{words[1], words[2], words[3], words[4], must(time.ParseDuration(words[5] + "ms")), words[6] == "static"}
		var ctx context.Context
		ctx, leave[m.name] = context.WithCancel(context.Background())
		go func() {
			d.runMember(ctx, m)
			fmt.Println(m.name, "left")
		}()
	}
}

func (m member) report(event string, partitions map[string][]int32) {
	fields := []any{m.name, event}
	for topic, indexes := range partitions {
		for _, index := range indexes {
			fields = append(fields, fmt.Sprintf("%s:%d", topic, index))
		}
	}
	fmt.Println(fields...)
}

func (m member) reportRead(topic string, partition int32, offset int64) {
	fmt.Printf("%s read %s:%d %d\n", m.name, topic, partition, offset)
}

// The words of each line of input, as soon as it arrives.
func inputWords() iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		lines := bufio.NewScanner(os.Stdin)
		for lines.Scan() && yield(strings.Fields(lines.Text())) {
		}
		check(lines.Err())
	}
}
