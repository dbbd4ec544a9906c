// The order of faults, which the seed decides.

package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"strings"
	"time"
)

type scheduler struct {
	*cluster
	recorder *recorder
	random   *rand.Rand
	// By kind, the faults that took effect.
	counts map[string]int
}

// play deals the kinds from a shuffled deck until the time is up, and each at least once.
func (s *scheduler) play() {
	deadline := now() + s.duration
	for round := 0; round == 0 || now() < deadline; round++ {
		for _, first := range shuffled(s.random, s.kinds) {
			if round > 0 && now() >= deadline {
				return
			}
			s.episode(first)
			s.awaitHealing()
		}
	}
}

// An episode strikes a whole cluster with a fault that must take effect. Up to three more follow,
// each while the one before lasts, and so while the cluster recovers from the one before that.
func (s *scheduler) episode(first kind) {
	current := s.begin(first)
	await(first.name+" to take effect", current.hasEffect)
	if current.isNoticed != nil {
		await(first.name+" to be noticed", current.isNoticed)
	}
	currentKind, hasLost := first, first.isLossy
	// Without a duration there is time only for each kind by itself.
	followers, longestHold := s.random.IntN(4), 3*time.Second
	if s.duration == 0 {
		followers, longestHold = 0, time.Second
	}
	hold := func() { time.Sleep(time.Duration(s.random.Int64N(int64(longestHold)))) }
	for range followers {
		hold()
		nextKind := pick(s.random, s.kinds)
		var next *fault
		if !nextKind.isLossy || !hasLost {
			next = s.begin(nextKind)
		}
		hold()
		if next != nil {
			s.end(currentKind, current)
			current, currentKind, hasLost = next, nextKind, hasLost || nextKind.isLossy
		}
	}
	hold()
	s.end(currentKind, current)
}

func (s *scheduler) begin(k kind) *fault {
	f := k.begin(s.cluster, rand.New(rand.NewPCG(s.random.Uint64(), 0)))
	if f != nil {
		log.Printf("%v: %s %s", now(), k.name, f.target)
		for _, n := range f.taken {
			n.isTaken = true
		}
	}
	return f
}

// A later fault may be made void by an earlier one, as a move is by a kill. It is then not counted.
func (s *scheduler) end(k kind, f *fault) {
	err := f.hasEffect()
	if err == nil {
		s.counts[k.name]++
	}
	f.end()
	log.Printf("%v: end of %s %s (void: %v)", now(), k.name, f.target, err)
	for _, n := range f.taken {
		n.isTaken = false
	}
}

func (s *scheduler) awaitHealing() {
	since := now()
	await("the cluster to heal", s.isWhole)
	await("producers to go on", func() error { return s.recorder.hasAcknowledgedSince(since) })
	log.Printf("%v: whole, with %v as the controller", now(), s.controller)
}

func (s *scheduler) String() string {
	var parts []string
	total := 0
	for _, k := range s.kinds {
		parts = append(parts, fmt.Sprintf("%d %s", s.counts[k.name], k.name))
		total += s.counts[k.name]
	}
	return fmt.Sprintf("%d faults (%s), %d moves", total, strings.Join(parts, ", "), movesSeen.Load())
}
