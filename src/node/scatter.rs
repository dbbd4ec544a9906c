//! Splitting a request by the shards that own its partitions, and joining their answers in order.

use futures_channel::oneshot;
use protocol::ErrorCode;
use smallvec::SmallVec;

use super::message::Part;
use super::view::{ShardId, Target};
use crate::metadata::PartitionId;

/// An answer about one partition, which may be nothing but an error.
pub(crate) trait Refusable {
    fn refused(error: ErrorCode) -> Self;
}

impl<T> Refusable for Result<T, ErrorCode> {
    fn refused(error: ErrorCode) -> Self {
        Err(error)
    }
}

/// The answers to a request that has been sent to its owners.
pub(crate) struct Joined<O> {
    /// For each item, the part that answers it, or the answer that it had from the start.
    /// Empty if one part answers them all.
    places: Vec<Result<usize, O>>,
    parts: SmallVec<[oneshot::Receiver<Vec<O>>; 2]>,
    count: usize,
}

pub(super) type Parts<I, O> = SmallVec<[(ShardId, Part<I, O>); 2]>;

/// Makes one part for each owner, whatever the number of partitions.
pub(super) fn split<I, O>(
    items: impl IntoIterator<Item = Result<(Target, I), O>>,
) -> (Parts<I, O>, Joined<O>) {
    let mut parts = Parts::new();
    let mut joined = Joined { places: Vec::new(), parts: SmallVec::new(), count: 0 };
    let items = items.into_iter();
    let count = items.size_hint().0;
    for item in items {
        let place = item.map(|(target, item)| {
            let place =
                parts.iter().position(|(shard, _)| *shard == target.shard).unwrap_or_else(|| {
                    let (reply, answers) = oneshot::channel();
                    // The first owner may well be the only one.
                    let items = Vec::with_capacity(count.div_ceil(parts.len() + 1).max(1));
                    parts.push((target.shard, Part { items, reply }));
                    joined.parts.push(answers);
                    parts.len() - 1
                });
            parts[place].1.items.push((target.partition, item));
            place
        });
        if !(matches!(place, Ok(0)) && joined.places.is_empty()) {
            joined.places.resize_with(joined.count, || Ok(0));
            joined.places.push(place);
        }
        joined.count += 1;
    }
    (parts, joined)
}

impl<O: Refusable> Joined<O> {
    /// One answer for each item, in the order of the items.
    pub(crate) async fn answers(self) -> Vec<O> {
        // A shard drops a message only when the broker is stopping.
        let unanswered = || O::refused(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        let mut parts = SmallVec::<[_; 2]>::new();
        for part in self.parts {
            let mut answers = part.await.unwrap_or_default();
            if self.places.is_empty() {
                answers.resize_with(self.count, unanswered);
                return answers;
            }
            parts.push(answers.into_iter());
        }
        let answer = |place: Result<usize, O>| match place {
            Ok(part) => parts[part].next().unwrap_or_else(unanswered),
            Err(answer) => answer,
        };
        self.places.into_iter().map(answer).collect()
    }
}

impl<I, O> Part<I, O> {
    /// Answers all the items at once, each by a future of its own.
    pub(super) async fn answer_each(self, answer: impl AsyncFn(PartitionId, I) -> O) {
        let answers = self.items.into_iter().map(|(id, item)| answer(id, item));
        _ = self.reply.send(futures_util::future::join_all(answers).await);
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;
    use protocol::PartitionIndex;

    use super::*;

    #[derive(Debug, PartialEq)]
    struct Echo(Result<i32, ErrorCode>);

    impl Refusable for Echo {
        fn refused(error: ErrorCode) -> Self {
            Self(Err(error))
        }
    }

    const UNKNOWN: ErrorCode = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;

    /// Each item is its own index, and goes to its shard or is refused from the start.
    fn split_among(shards: &[Option<usize>]) -> (Parts<i32, Echo>, Joined<Echo>) {
        split((0..).zip(shards).map(|(index, shard)| {
            let partition = PartitionId { index: PartitionIndex(index), ..PartitionId::default() };
            let shard = ShardId(shard.ok_or(Echo::refused(UNKNOWN))?);
            Ok((Target { partition, directory: 0, shard }, index))
        }))
    }

    fn echo(part: Part<i32, Echo>) {
        block_on(part.answer_each(async |_, item| Echo(Ok(item))));
    }

    #[test]
    fn each_owner_gets_one_part_with_its_items_in_order() {
        let (parts, _) = split_among(&[Some(2), Some(0), None, Some(2), Some(0), Some(2)]);
        let items = |part: &Part<i32, _>| part.items.iter().map(|(id, _)| id.index.0).collect();
        let parts: Vec<_> = parts.iter().map(|(shard, part)| (shard.0, items(part))).collect();
        assert_eq!(parts, [(2, vec![0, 3, 5]), (0, vec![1, 4])]);
    }

    #[test]
    fn answers_join_in_the_order_of_the_items_however_they_are_spread() {
        let choices = [None, Some(0), Some(1), Some(2)];
        for (count, spread) in (0..=5).flat_map(|n| (0..4_usize.pow(n)).map(move |s| (n, s))) {
            let shards: Vec<_> = (0..count).map(|item| choices[spread >> (2 * item) & 3]).collect();
            let (parts, joined) = split_among(&shards);
            parts.into_iter().rev().for_each(|(_, part)| echo(part));
            let expected = (0..).zip(&shards).map(|(i, s)| Echo(s.map(|_| i).ok_or(UNKNOWN)));
            assert_eq!(block_on(joined.answers()), expected.collect::<Vec<_>>(), "{shards:?}");
        }
    }

    #[test]
    fn the_items_of_a_part_that_is_dropped_are_refused() {
        let lost = || Echo::refused(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        let (_, joined) = split_among(&[Some(1), Some(1)]);
        assert_eq!(block_on(joined.answers()), [lost(), lost()]);

        let (mut parts, joined) = split_among(&[Some(0), Some(1), Some(0)]);
        echo(parts.remove(1).1);
        drop(parts);
        assert_eq!(block_on(joined.answers()), [lost(), Echo(Ok(1)), lost()]);
    }
}
