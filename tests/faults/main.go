// A fault run: real processes under seeded faults, stock clients, and a check of their history.
// Start it with the script `run`, which gives it namespaces of its own.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"faults/history"

	"golang.org/x/sys/unix"
)

type options struct {
	seed                           uint64
	duration                       time.Duration
	kinds                          []kind
	store, binary, zookeeper, keep string
}

func (o options) isOnZooKeeper() bool { return o.store == "zookeeper" }

// Holds the logs, and stays if the run fails.
func (o options) home() string { return filepath.Join(o.keep, fmt.Sprintf("%s-%d", o.store, o.seed)) }

// Holds the disks and the namespaces, and ends with the run.
func (o options) scratch() string { return filepath.Join(o.home(), "scratch") }

func parseOptions() (o options, err error) {
	var names []string
	for _, k := range kinds {
		names = append(names, k.name)
	}
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "decides the faults and the records")
	minutes := flag.Float64("minutes", 5, "how long faults go on; with 0, each kind strikes once and alone")
	chosen := flag.String("faults", strings.Join(names, ","), "the kinds of fault")
	flag.StringVar(&o.store, "store", "embedded", "embedded or zookeeper")
	flag.StringVar(&o.binary, "binary", "", "shardlog")
	flag.StringVar(&o.zookeeper, "zookeeper", "", "the script that runs ZooKeeper")
	flag.StringVar(&o.keep, "keep", "", "where a failing run leaves its history and logs")
	flag.Parse()
	o.duration = time.Duration(*minutes * float64(time.Minute))
	for name := range strings.SplitSeq(*chosen, ",") {
		place := slices.Index(names, name)
		if place < 0 {
			return o, fmt.Errorf("%q is none of %v", name, names)
		}
		o.kinds = append(o.kinds, kinds[place])
	}
	_, err = os.Stat(o.binary)
	o.keep, _ = filepath.Abs(o.keep)
	return o, errors.Join(err,
		unless(o.store == "embedded" || o.isOnZooKeeper(), "there is no store %q", o.store),
		unless(flag.NArg() == 0 && o.duration >= 0, "see --help"),
		// Anywhere else it would change the machine's own network and mounts.
		unless(os.Getpid() == 1, "start it with tests/faults/run"))
}

func main() {
	o, err := parseOptions()
	if err == nil {
		err = errors.Join(os.RemoveAll(o.home()), os.MkdirAll(o.home(), 0o755))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "faults:", err)
		os.Exit(2)
	}
	r := &recorder{acknowledgedAt: map[history.Partition]time.Duration{}}
	summaries, title := make(chan string), fmt.Sprintf("--seed %d --store %s", o.seed, o.store)
	go func() { summaries <- run(o, r) }()
	select {
	case summary := <-summaries:
		fmt.Printf("%s: clean: %s\n", title, summary)
		if err := errors.Join(unix.Unmount(o.scratch(), unix.MNT_DETACH), os.RemoveAll(o.home())); err != nil {
			fmt.Fprintln(os.Stderr, "faults:", err)
		}
	case reason := <-failures:
		fmt.Printf("%s: FAILED at %v: %s\n", title, now().Round(time.Millisecond), reason)
		if err := keepEvidence(o, r); err != nil {
			fmt.Fprintln(os.Stderr, "faults:", err)
		}
		fmt.Println("The history, the logs and the data are in", o.home())
		os.Exit(1)
	}
}

func run(o options, r *recorder) (summary string) {
	log.SetOutput(must(os.Create(filepath.Join(o.home(), "schedule.log"))))
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	c := newCluster(o)
	for _, n := range c.nodes {
		n.start()
	}
	await("the cluster to form", c.isWhole)
	clientLog := must(os.Create(filepath.Join(o.home(), "clients.log")))
	w := &workload{cluster: c, recorder: r, clientLog: clientLog, random: rand.New(rand.NewPCG(o.seed, 1))}
	w.start()

	s := &scheduler{c, r, rand.New(rand.NewPCG(o.seed, 2)), map[string]int{}}
	s.awaitHealing()
	start := now()
	s.play()
	faultTime := now() - start
	shortfalls := w.tally().Shortfalls(o.duration)
	if o.duration == 0 {
		shortfalls = nil // `finish` waits for the least that any run needs.
	}
	w.finish()
	log.Printf("%v: all is read", now())
	c.stop()

	problems := append(c.panics(), shortfalls...)
	r.with(func(h *history.History) {
		h.Unclean = c.uncleanElections()
		problems = slices.Concat(problems, violations(h), blindSpots(h))
		summary = fmt.Sprintf("%.1f minutes, %v, %d unclean elections; %v", faultTime.Minutes(), s, len(h.Unclean), h.Tally())
	})
	if len(problems) > 0 {
		fail("%s\n  %s", summary, strings.Join(problems, "\n  "))
	}
	return summary
}

func keepEvidence(o options, r *recorder) error {
	err := r.save(filepath.Join(o.home(), "history.jsonl"))
	logDirs, _ := filepath.Glob(filepath.Join(o.scratch(), "*", "data"))
	for _, logDir := range logDirs {
		// Files come and go meanwhile, and a disk may have failed.
		_ = execute("cp", "-a", "--sparse=always", logDir, filepath.Join(o.home(), filepath.Base(filepath.Dir(logDir))))
	}
	return err
}
