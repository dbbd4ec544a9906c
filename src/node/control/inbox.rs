//! What the shards send to a broker's control thread. Most of it goes on to the controller.

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use shards::mailbox::Receiver;

use super::Fatal;
use super::broker::Broker;
use super::calls::{Answer, Call};
use crate::controller::{AdminRequest, AdminResponse, Payer};
use crate::host::{Host, timeout};
use crate::node::message::ControlMessage;
use crate::quorum::{MetadataOffset, Quorum};

/// Clients' calls to the controller that may be under way at once.
pub(super) const FORWARDED_MAX: usize = 8;

impl<H: Host, Q: Quorum> Broker<H, Q> {
    pub(super) async fn read_inbox(
        self: &Rc<Self>,
        mut inbox: Receiver<ControlMessage>,
    ) -> Result<(), Fatal> {
        loop {
            let broker = Rc::clone(self);
            match inbox.receive().await {
                ControlMessage::Admin(request, reply) => {
                    self.host.spawn(broker.administer(request, reply))
                }
                ControlMessage::ProducerIds(reply) => self.host.spawn(async move {
                    if let Some(Answer::ProducerIds((start, end))) =
                        broker.forward(Call::AllocateProducerIds).await
                    {
                        _ = reply.send(start..end);
                    }
                }),
                ControlMessage::DescribeQuorum(reply) => self.host.spawn(async move {
                    if let Some(Answer::Quorum(description)) =
                        broker.forward(Call::DescribeQuorum).await
                    {
                        _ = reply.send(description);
                    }
                }),
                ControlMessage::Balance(errand, reply) => self.host.spawn(async move {
                    if let Some(Answer::Balance(balance)) =
                        broker.forward(Call::Balance(errand)).await
                    {
                        _ = reply.send(balance);
                    }
                }),
                ControlMessage::ChangeVoters(change, patience, reply) => {
                    self.host.spawn(async move {
                        let session = broker.settings.session_timeout;
                        let call =
                            Call::ChangeVoters((change, patience.min(session).as_millis() as u32));
                        match broker.forward_within(session * 2, &call).await {
                            Some((_, Answer::Done)) => _ = reply.send(Ok(())),
                            Some((_, Answer::VotersKept(refusal))) => _ = reply.send(Err(refusal)),
                            _ => {}
                        }
                    })
                }
                ControlMessage::Wish(wish, reply) => self.wishes.borrow_mut().push((wish, reply)),
                ControlMessage::Propose(proposal) => self.proposals.borrow_mut().push(proposal),
                ControlMessage::DirectoryFailed => {}
                ControlMessage::Damaged(id, damage) => {
                    self.findings.borrow_mut().get_or_insert_default().push((id, damage));
                }
                ControlMessage::Outlook(reply) => {
                    _ = reply.send(self.link.outlook(Some(self.applied.borrow().image.clone())));
                }
                ControlMessage::Stop => self.is_stopping.set(true),
            }
            self.notify();
        }
    }

    async fn forward(&self, call: Call) -> Option<Answer> {
        Some(self.forward_within(self.settings.session_timeout, &call).await?.1)
    }

    async fn forward_within(
        &self,
        patience: Duration,
        call: &Call,
    ) -> Option<(MetadataOffset, Answer)> {
        let answer = async {
            let _place = self.forwarded.acquire().await;
            self.link.call(call).await.ok()
        };
        timeout(&self.host, patience, answer).await.flatten()
    }

    async fn administer(
        self: Rc<Self>,
        (request, payer): (AdminRequest, Option<Payer>),
        reply: oneshot::Sender<AdminResponse>,
    ) {
        // Kafka carries out a request whose timeout is 0, so a short one still gets its try.
        let patience = Duration::from_millis(request.timeout_ms().clamp(5_000, 60_000) as u64);
        if let Some((offset, Answer::Admin(response))) =
            self.forward_within(patience, &Call::Admin((request, payer))).await
        {
            timeout(&self.host, patience, self.until(|| self.applied.borrow().offset >= offset))
                .await;
            _ = reply.send(response);
        }
    }
}
