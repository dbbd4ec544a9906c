// sarama as a member of a group.

package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"
)

func (d saramaDriver) runMember(ctx context.Context, m member) {
	config := sarama.NewConfig()
	config.Consumer.Group.Session.Timeout = m.sessionTimeout
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	config.Consumer.Group.Rebalance.Retry.Backoff = 200 * time.Millisecond
	config.Consumer.Retry.Backoff = 200 * time.Millisecond
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group := must(sarama.NewConsumerGroupFromClient(m.group, d.client(config)))
	// Each call lasts for one generation.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{m.subscription}, saramaHandler{m}); err != nil {
			log.Println(m.name, err)
		}
	}
	check(group.Close())
}

type saramaHandler struct{ member }

func (h saramaHandler) Setup(session sarama.ConsumerGroupSession) error {
	h.report("assigned", session.Claims())
	return nil
}

func (h saramaHandler) Cleanup(session sarama.ConsumerGroupSession) error {
	h.report("revoked", session.Claims())
	return nil
}

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		h.reportRead(message.Topic, message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}
