// Drives franz-go and sarama. tests/clients/driver describes the commands.
package main

import (
	"context"
	"log"
	"os"
	"strconv"
	"strings"
)

// A driver ends the process at the first error.
type driver interface {
	create(partitions int32, topics []string)
	delete(topics []string)
	list()
	produce(codec string, records []record)
	consume(onlyCommitted bool, topics []string)
	// Leaves the group once the context ends.
	runMember(ctx context.Context, m member)
}

func main() {
	client, bootstrap, command, args := os.Args[1], strings.Split(os.Args[2], ","), os.Args[3], os.Args[4:]
	d := map[string]driver{"franz-go": franzDriver{bootstrap}, "sarama": saramaDriver{bootstrap}}[client]
	switch command {
	case "create":
		d.create(int32(must(strconv.Atoi(args[0]))), args[1:])
	case "delete":
		d.delete(args)
	case "list":
		d.list()
	case "produce":
		d.produce(args[0], readRecords())
	case "consume":
		d.consume(args[0] == "read_committed", args[1:])
	case "members":
		serveMembers(d)
	case "transact":
		d.(franzDriver).serveTransactors()
	case "secure":
		d.(franzDriver).secure(args[0], args[1], args[2], args[3], args[4], args[5])
	default:
		log.Fatalf("no command named %q", command)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
