//! What the assignors promise, for any group.

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use protocol::Uuid;

use super::*;

type Counts = BTreeMap<TopicId, i32>;

#[derive(Clone, Debug, Default)]
struct Member {
    id: Str,
    instance_id: Option<Str>,
    topics: BTreeSet<TopicId>,
    current: Assignment,
}

fn topic(number: u8) -> TopicId {
    TopicId(Uuid([number; 16]))
}

fn member(id: impl ToString, topics: impl IntoIterator<Item = u8>) -> Member {
    let topics = topics.into_iter().map(topic).collect();
    Member { id: id.to_string().into(), topics, ..Member::default() }
}

fn partitions(assignment: &Assignment) -> BTreeSet<(TopicId, PartitionIndex)> {
    assignment.iter().flat_map(|(&id, indexes)| indexes.iter().map(move |&it| (id, it))).collect()
}

/// Makes the result current, checks that it is sound, and returns how many partitions were given up.
fn rebalance(assignor: Assignor, members: &mut [Member], counts: &Counts) -> usize {
    let subscribers = members.iter().map(|it| Subscriber {
        member_id: &it.id,
        instance_id: it.instance_id.as_ref(),
        topics: &it.topics,
        current: &it.current,
    });
    let assignments = assignor.assign(&subscribers.collect::<Vec<_>>(), counts, |_| true).unwrap();
    assert_eq!(assignments.len(), members.len());
    let mut assigned: Vec<_> = assignments.iter().flat_map(partitions).collect();
    assigned.sort();
    let wanted = counts.iter().filter(|(id, _)| members.iter().any(|it| it.topics.contains(id)));
    let all = wanted.flat_map(|(&id, &count)| (0..count).map(move |it| (id, PartitionIndex(it))));
    assert_eq!(assigned, all.collect::<Vec<_>>(), "each partition has one owner");
    let given_up = members.iter_mut().zip(assignments).map(|(member, new)| {
        assert!(new.iter().all(|(id, indexes)| member.topics.contains(id) && !indexes.is_empty()));
        let old = std::mem::replace(&mut member.current, new);
        partitions(&old).difference(&partitions(&member.current)).count()
    });
    given_up.sum()
}

fn loads(members: &[Member]) -> Vec<usize> {
    members.iter().map(|it| partitions(&it.current).len()).collect()
}

fn any_counts() -> impl Strategy<Value = Counts> {
    btree_map((0..6u8).prop_map(topic), 0..25, 0..6)
}

/// Their current partitions may be shared, gone or not subscribed to.
fn any_members() -> impl Strategy<Value = Vec<Member>> {
    let indexes = btree_set((-1..30).prop_map(PartitionIndex), 0..20);
    let current = btree_map((0..6u8).prop_map(topic), indexes, 0..3);
    vec((btree_set(0..6u8, 0..6), current), 0..12).prop_map(|members| {
        let member = |(id, (topics, current))| Member { current, ..member(id, topics) };
        members.into_iter().enumerate().map(member).collect()
    })
}

proptest! {
    #[test]
    fn uniform_leaves_no_move_that_would_narrow_a_gap(mut members in any_members(), counts in any_counts()) {
        rebalance(Assignor::Uniform, &mut members, &counts);
        let loads = loads(&members);
        for (owner, most) in members.iter().zip(&loads) {
            for (other, least) in members.iter().zip(&loads) {
                let could_take = owner.current.keys().any(|id| other.topics.contains(id));
                prop_assert!(!could_take || *most <= least + 1, "{loads:?}");
            }
        }
        prop_assert_eq!(rebalance(Assignor::Uniform, &mut members, &counts), 0);
    }

    #[test]
    fn uniform_moves_the_fewest_among_equals(counts in any_counts(), sizes in vec(1..15usize, 1..6)) {
        let total = counts.values().sum::<i32>() as usize;
        let mut members = Vec::new();
        for size in sizes {
            members.reverse();
            members.resize(size, member("any", 0..6));
            let (before, share) = (loads(&members), total / size);
            let surplus: usize = before.iter().map(|load| load.saturating_sub(share)).sum();
            let may_keep_extra = before.iter().filter(|&&load| load > share).count();
            let moved = rebalance(Assignor::Uniform, &mut members, &counts);
            prop_assert_eq!(moved, surplus - may_keep_extra.min(total % size));
            prop_assert!(loads(&members).iter().all(|load| (share..=share + 1).contains(load)));
        }
    }

    #[test]
    fn range_gives_even_runs_whatever_the_members_order(mut members in any_members(), counts in any_counts()) {
        rebalance(Assignor::Range, &mut members, &counts);
        for (id, &count) in &counts {
            let subscribers = members.iter().filter(|it| it.topics.contains(id));
            for member in subscribers.clone() {
                let run = Vec::from_iter(member.current.get(id).into_iter().flatten());
                prop_assert!(run.len().abs_diff(count as usize / subscribers.clone().count()) <= 1);
                prop_assert!(run.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0));
            }
        }
        members.reverse();
        prop_assert_eq!(rebalance(Assignor::Range, &mut members, &counts), 0);
    }
}

#[test]
fn range_co_partitions_and_a_static_member_keeps_its_share() {
    let counts = Counts::from([(topic(0), 7), (topic(1), 7)]);
    let mut members = [member("a", 0..2), member("b", 0..2), member("c", 0..2)];
    members[1].instance_id = Some("y".into());
    members[2].instance_id = Some("x".into());
    rebalance(Assignor::Range, &mut members, &counts);
    assert!(members.iter().all(|it| it.current[&topic(0)] == it.current[&topic(1)]));
    assert_eq!(loads(&members), [4, 4, 6]);
    members[1].id = "0".into();
    assert_eq!(rebalance(Assignor::Range, &mut members, &counts), 0);
}

#[test]
fn uniform_spreads_each_topic_of_a_large_group_and_a_newcomer_takes_only_its_share() {
    let counts: Counts = (0..10).map(|number| (topic(number), 500)).collect();
    let mut members: Vec<_> = (0..500).map(|id| member(id, 0..10)).collect();
    rebalance(Assignor::Uniform, &mut members, &counts);
    assert!(members.iter().all(|it| it.current.len() == 10));
    members.push(member("new", 0..10));
    assert_eq!(rebalance(Assignor::Uniform, &mut members, &counts), 9);
}
