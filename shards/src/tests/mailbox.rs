//! Mailboxes, full and closed, within a shard and between shards.

use futures_lite::future::or;
use futures_util::future::join_all;

use super::*;
use crate::{mailbox, spawn};

#[test]
fn a_full_mailbox_pushes_back() {
    on_shard(async || {
        let (sender, mut receiver) = mailbox::new(2);
        sender.send(1).await;
        sender.send(2).await;
        let mut third = begun(sender.send(3)).await;
        turn().await;
        assert!(poll_once(&mut third).await.is_none());
        assert_eq!(receiver.receive().await, 1);
        third.await;
        assert_eq!([receiver.receive().await, receiver.receive().await], [2, 3]);
    });
}

#[test]
fn a_full_mailbox_keeps_each_senders_order_and_drops_nothing() {
    const SENDERS: usize = 3;
    const MESSAGES: usize = 5000;
    let (sender, mut receiver) = mailbox::new(2);
    let senders: [_; SENDERS] = std::array::from_fn(|from| {
        let sender = sender.clone();
        let send = async move {
            for number in 0..MESSAGES {
                sender.send((from, number)).await;
            }
        };
        start(anywhere(), || send).unwrap()
    });
    on_shard(async move || {
        let mut next = [0; SENDERS];
        while next != [MESSAGES; SENDERS] {
            let (from, number) = receiver.receive().await;
            assert_eq!(number, next[from]);
            next[from] += 1;
        }
    });
    senders.into_iter().for_each(crate::Thread::join);
}

#[test]
fn two_full_mailboxes_with_one_shot_replies_cannot_deadlock() {
    type Request = (usize, oneshot::Sender<usize>);
    let (to_left, left) = mailbox::new::<Request>(1);
    let (to_right, right) = mailbox::new::<Request>(1);
    let (left_done, after_left) = oneshot::channel::<()>();
    let (right_done, after_right) = oneshot::channel();
    let sides =
        [(left, to_right, left_done, after_right), (right, to_left, right_done, after_left)];
    std::thread::scope(|scope| {
        for (mut inbox, other, done, other_done) in sides {
            let side = async move || {
                spawn(async move {
                    loop {
                        let (number, reply) = inbox.receive().await;
                        reply.send(number).unwrap();
                    }
                });
                let ask = async |number| {
                    let (reply, replied) = oneshot::channel();
                    other.send((number, reply)).await;
                    assert_eq!(replied.await, Ok(number));
                };
                join_all((0..2000).map(ask)).await;
                drop(done);
                _ = other_done.await;
            };
            scope.spawn(|| on_shard(side));
        }
    });
}

#[test]
fn a_closed_mailbox_frees_its_senders_and_fails_their_replies() {
    on_shard(async || {
        let (sender, receiver) = mailbox::new(1);
        let ask = async || {
            let (reply, replied) = oneshot::channel::<()>();
            sender.send(reply).await;
            replied.await
        };
        let asked = begun(join_all([ask(), ask(), ask()])).await;
        off_shard(move || drop(receiver)).await;
        assert_eq!(asked.await, [Err(oneshot::Canceled); 3]);
        ask().await.unwrap_err();
    });
}

#[test]
fn a_mailbox_that_never_empties_does_not_hold_the_shard() {
    on_shard(async || {
        let (sender, mut receiver) = mailbox::new(1);
        let endless = async {
            loop {
                sender.send(()).await;
                receiver.receive().await;
            }
        };
        or(turn(), endless).await;
    });
}
