//! The aims that come before evenness: a full set of replicas, racks kept apart, and room on disks.

use std::cmp::Reverse;

use super::board::Board;
use super::observer::Role;
use super::{Aim, Pace};

/// Takes back each move to a broker that is gone, going or full, or cannot use the replica.
pub(super) async fn call_off(board: &mut Board<'_>, pace: &mut impl Pace) {
    for piece in 0..board.pieces.len() {
        board.pace_at(piece, pace).await;
        let state = board.pieces[piece].state;
        if !state.is_balancers_move() {
            continue;
        }
        let holders = board.pieces[piece].holders.iter().map(|&holder| &board.holders[holder]);
        let mut behind =
            holders.filter(|it| state.adding.contains(&it.id) && !state.is_whole(it.id));
        let stuck = behind.find(|it| {
            matches!(it.role, Role::Leaving | Role::Dead)
                || state.offline.contains(&it.id)
                || it.space.percent_with(0) >= board.config.disk_percent_max
        });
        if let Some(id) = stuck.map(|holder| holder.id) {
            board.call_off(piece, id);
        }
    }
}

/// Empties the brokers that are leaving or dead, starting with the partitions that are worst off.
pub(super) async fn vacate(board: &mut Board<'_>, pace: &mut impl Pace) {
    for (role, aim) in [(Role::Leaving, Aim::Decommission), (Role::Dead, Aim::Rebuild)] {
        let mut replicas = Vec::new();
        for (from, holder) in board.holders.iter().enumerate().filter(|(_, it)| it.role == role) {
            let in_sync = |piece: usize| board.pieces[piece].state.isr.len();
            replicas.extend(holder.pieces.iter().map(|&piece| (in_sync(piece), piece, from)));
            pace().await;
        }
        replicas.sort_unstable();
        for (_, piece, from) in replicas {
            if board.pieces[piece].is_free {
                rehome(board, piece, from, usize::MAX, aim);
                pace().await;
            }
        }
    }
}

/// While racks are being named, broker by broker, nothing moves for their sake.
pub(super) async fn separate_racks(board: &mut Board<'_>, pace: &mut impl Pace) {
    let mut racks = Vec::from_iter(board.serving().map(|holder| board.holders[holder].rack));
    racks.sort_unstable();
    racks.dedup();
    if racks.len() < 2 || racks.contains(&None) {
        return;
    }
    for piece in 0..board.pieces.len() {
        board.pace_at(piece, pace).await;
        let crowding =
            |&from: &usize| (board.rack_mates(piece, from, from), board.holders[from].pieces.len());
        let holders = board.pieces[piece].holders.iter().copied();
        if let Some(from) = holders.max_by_key(crowding)
            && let Some(mates_max) = board.rack_mates(piece, from, from).checked_sub(1)
            && board.pieces[piece].is_movable()
        {
            rehome(board, piece, from, mates_max, Aim::Racks);
            pace().await;
        }
    }
}

/// Moves the largest replicas that fit elsewhere off each broker that is too full.
pub(super) async fn relieve_disks(board: &mut Board<'_>, pace: &mut impl Pace) {
    for from in Vec::from_iter(board.serving().filter(|&holder| board.holders[holder].is_calm)) {
        let (mut space, limit) = (board.holders[from].space, board.config.disk_percent_max);
        if space.percent_with(0) <= limit {
            continue;
        }
        let size = |piece: usize| Some((Reverse(board.pieces[piece].size_bytes?), piece));
        let mut largest = Vec::from_iter(board.movable(from).filter_map(size));
        largest.sort_unstable();
        for (Reverse(size_bytes), piece) in largest {
            if size_bytes == 0 || space.percent_with(0) <= limit {
                break;
            }
            if rehome(board, piece, from, board.rack_mates(piece, from, from), Aim::DiskSpace) {
                space.used_bytes = space.used_bytes.saturating_sub(size_bytes);
            }
            pace().await;
        }
    }
}

/// Moves a replica to the broker in the emptiest rack that has the fewest. If that one is busy it
/// waits, since a second best would mean a second copy.
fn rehome(board: &mut Board, piece: usize, from: usize, mates_max: usize, aim: Aim) -> bool {
    if !board.can_send(piece) || !board.serving().any(|to| board.can_receive(to)) {
        return false;
    }
    let rank = |to: usize| {
        let replicas = board.holders[to].pieces.len();
        (board.rack_mates(piece, from, to), replicas, !board.can_receive(to), to)
    };
    match board.serving().filter(|&to| board.fits(piece, to)).map(rank).min() {
        Some((mates, _, false, to)) if mates <= mates_max => {
            board.copy(piece, from, to, aim);
            true
        }
        _ => false,
    }
}
