//! Evening out how many replicas and leaders the brokers have.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::board::{Board, Holder};
use super::{Aim, Pace};

/// Two brokers may differ by one, or by one part in so many of the mean.
const SLACK_PARTS: usize = 20;

/// Copies from the fullest broker to the emptiest that can take anything from it.
pub(super) async fn replicas(board: &mut Board<'_>, pace: &mut impl Pace) {
    let count = |holder: &Holder| holder.pieces.len();
    let (mean, slack) = mean_and_slack(board, count);
    let (mut givers, mut is_any_waiting) = (Vec::from_iter(board.serving()), false);
    while let Some(from) = greatest(board, &givers, count) {
        let have = count(&board.holders[from]);
        // What it gave now, it would get back from those that wait their turn.
        if is_any_waiting && have <= mean {
            return;
        }
        let mut takers = Vec::from_iter(board.serving());
        takers.retain(|&to| count(&board.holders[to]) + slack < have);
        takers.sort_by_key(|&to| (count(&board.holders[to]), !board.can_receive(to)));
        let mut taker = None;
        for to in takers {
            pace().await;
            if board.movable(from).any(|piece| board.may_copy(piece, from, to)) {
                taker = Some(to);
                break;
            }
        }
        match taker.and_then(|to| Some((choose_replica(board, from, to)?, to))) {
            Some((piece, to)) => board.copy(piece, from, to, Aim::Replicas),
            None => {
                is_any_waiting |= taker.is_some();
                givers.retain(|&other| other != from);
            }
        }
    }
}

/// Hands off from the broker that leads most to one that leads less, through others if need be.
pub(super) async fn leaders(board: &mut Board<'_>, pace: &mut impl Pace) {
    let count = |holder: &Holder| holder.leaders;
    let (_, slack) = mean_and_slack(board, count);
    let mut givers = Vec::from_iter(board.serving());
    while let Some(from) = greatest(board, &givers, count) {
        let below = count(&board.holders[from]).saturating_sub(slack);
        if board.serving().all(|to| count(&board.holders[to]) >= below) {
            return;
        }
        match find_chain(board, from, below, pace).await {
            Ok(chain) => {
                chain.into_iter().for_each(|(piece, to)| board.hand_off(piece, to, Aim::Leaders));
            }
            Err(reached) => givers.retain(|other| *other != from && !reached.contains(other)),
        }
    }
}

/// Of the topic in which the two differ most, so that sizes and traffic even out as well. It is a
/// leader only if `to` is short of those. None if the copy must wait.
fn choose_replica(board: &Board, from: usize, to: usize) -> Option<usize> {
    if !board.can_receive(to) {
        return None;
    }
    let mut surplus = HashMap::<_, i64>::default();
    for (holder, sign) in [(from, 1), (to, -1)] {
        for &piece in &board.holders[holder].pieces {
            *surplus.entry(board.pieces[piece].id.topic_id).or_default() += sign;
        }
    }
    let wants_leader = board.holders[from].leaders > board.holders[to].leaders + 1;
    let ready =
        board.movable(from).filter(|&it| board.can_send(it) && board.may_copy(it, from, to));
    ready.min_by_key(|&piece| {
        let piece = &board.pieces[piece];
        (
            Reverse(surplus[&piece.id.topic_id]),
            piece.prefers(from) != wants_leader,
            piece.size_bytes,
        )
    })
}

/// The fewest hand-offs, each a piece and its new leader, that take one leadership from `from` to a
/// broker with fewer than `below`. Or else the brokers within reach, which can get no further.
async fn find_chain(
    board: &Board<'_>,
    from: usize,
    below: usize,
    pace: &mut impl Pace,
) -> Result<Vec<(usize, usize)>, Vec<usize>> {
    let (mut reached_by, mut frontier) = (BTreeMap::new(), vec![from]);
    while !frontier.is_empty() {
        let mut next = Vec::new();
        for giver in frontier.into_iter().filter(|&giver| board.can_hand_off(giver)) {
            pace().await;
            for piece in board.movable(giver).filter(|&piece| board.pieces[piece].prefers(giver)) {
                for &to in board.pieces[piece].holders.iter().filter(|&&to| to != from) {
                    reached_by.entry(to).or_insert_with(|| {
                        next.push(to);
                        piece
                    });
                }
            }
        }
        let least = next.iter().copied().min_by_key(|&to| board.holders[to].leaders);
        if let Some(end) = least.filter(|&to| board.holders[to].leaders < below) {
            let link = |to: usize| Some((*reached_by.get(&to)?, to));
            let before = |&(piece, _): &(usize, usize)| link(board.pieces[piece].holders[0]);
            return Ok(std::iter::successors(link(end), before).collect());
        }
        frontier = next;
    }
    Err(reached_by.into_keys().collect())
}

fn mean_and_slack(board: &Board, count: fn(&Holder) -> usize) -> (usize, usize) {
    let total: usize = board.serving().map(|holder| count(&board.holders[holder])).sum();
    let mean = total / board.serving().count().max(1);
    (mean, (mean / SLACK_PARTS).max(1))
}

fn greatest(board: &Board, holders: &[usize], count: fn(&Holder) -> usize) -> Option<usize> {
    holders.iter().copied().max_by_key(|&holder| count(&board.holders[holder]))
}
