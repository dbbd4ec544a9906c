//! Evening out bytes per second, by trading a busy partition for a quiet one so that the counts stay.

use super::board::Board;
use super::{Aim, Pace};

/// Two brokers may differ by one part in so many of the busier one's traffic.
const SLACK_PARTS: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Means {
    HandOff,
    CopyFollower,
    CopyLeader,
}

/// The traffic that would go with a piece. Without a piece, nothing is traded back.
type Offer = (u64, Option<usize>);

/// Nothing is copied while a hand-off still helps.
pub(super) async fn even_out(board: &mut Board<'_>, pace: &mut impl Pace) {
    for means in [Means::HandOff, Means::CopyLeader, Means::CopyFollower] {
        let mut givers = Vec::from_iter(board.serving());
        while let Some(&hot) = givers.iter().max_by_key(|&&it| board.holders[it].traffic) {
            if !relieve(board, hot, means, pace).await {
                givers.retain(|&other| other != hot);
            }
        }
        if !board.is_still() {
            return;
        }
    }
}

/// Makes one trade with the quietest broker that has one to offer.
async fn relieve(board: &mut Board<'_>, hot: usize, means: Means, pace: &mut impl Pace) -> bool {
    let traffic = board.holders[hot].traffic;
    let slack = (traffic / SLACK_PARTS).max(board.config.traffic_gap_min);
    let mut takers = Vec::from_iter(board.serving().map(|it| (board.holders[it].traffic, it)));
    takers.retain(|&(theirs, _)| traffic.saturating_sub(theirs) > slack);
    takers.sort_unstable();
    for (theirs, cold) in takers {
        pace().await;
        let Some((given, taken)) = find_trade(board, hot, cold, traffic - theirs, means) else {
            continue;
        };
        for (piece, from, to) in [(Some(given), hot, cold), (taken, cold, hot)] {
            match (piece, means) {
                (Some(piece), Means::HandOff) => board.hand_off(piece, to, Aim::Traffic),
                (Some(piece), _) => board.copy(piece, from, to, Aim::Traffic),
                (None, _) => {}
            }
        }
        return true;
    }
    false
}

/// The trade that comes closest to closing the gap. It may overshoot by half at most, so that only
/// a real change of load can make the way back look better.
fn find_trade(
    board: &Board,
    hot: usize,
    cold: usize,
    gap: u64,
    means: Means,
) -> Option<(usize, Option<usize>)> {
    let worthwhile = (gap / 100).max(1)..=gap - gap / 4;
    let mut gifts = offers(board, hot, cold, means);
    gifts.retain(|(traffic, _)| traffic >= worthwhile.start());
    if gifts.is_empty() {
        return None;
    }
    let mut returns = offers(board, cold, hot, means);
    if means == Means::HandOff && board.holders[hot].leaders > board.holders[cold].leaders {
        returns.push((0, None));
    }
    returns.sort_unstable();
    let trades = gifts.into_iter().flat_map(|(given, gift)| {
        let ideal = returns.partition_point(|&(taken, _)| taken < given.saturating_sub(gap / 2));
        let nearest = returns.iter().skip(ideal.saturating_sub(1)).take(2);
        nearest.filter_map(move |&(taken, back)| Some((given.checked_sub(taken)?, gift?, back)))
    });
    let trades = trades.filter(|(net, ..)| worthwhile.contains(net));
    let (_, gift, back) = trades.min_by_key(|(net, ..)| net.abs_diff(gap / 2))?;
    // One leader may have to send both copies.
    let has_turn = means == Means::HandOff || board.can_send_both(gift, back?);
    has_turn.then_some((gift, back))
}

fn offers(board: &Board, from: usize, to: usize, means: Means) -> Vec<Offer> {
    let has_turn =
        if means == Means::HandOff { board.can_hand_off(from) } else { board.can_receive(to) };
    let offer = |place: usize| {
        let piece = &board.pieces[place];
        let traffic = match means {
            _ if piece.prefers(from) == (means == Means::CopyFollower) => None,
            Means::HandOff => piece.holders.contains(&to).then_some(piece.rate.bytes_out),
            _ => (board.can_send(place) && board.may_copy(place, from, to))
                .then(|| piece.traffic_on(from)),
        };
        Some((traffic?, Some(place)))
    };
    if has_turn { board.movable(from).filter_map(offer).collect() } else { Vec::new() }
}
