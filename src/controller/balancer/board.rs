//! The cluster as it will be after the moves under way and the steps so far, and what a step may do.

use std::collections::BTreeMap;

use protocol::{BrokerId, Str};

use super::observer::{Outlook, Rate, Role, Space};
use super::{Aim, Pace, Plan, Step};
use crate::config::BalancerConfig;
use crate::metadata::{Image, Partition, PartitionId};

/// A broker gets replicas only while it stays so far below the limit, or it would soon shed them.
pub(super) const DISK_MARGIN_PERCENT: u64 = 5;

/// From one broker at once. Each holds its partition's produces for a moment.
const HAND_OFFS_MAX: usize = 16;

/// Brokers and partitions are named by their places in these lists.
pub(super) struct Board<'a> {
    pub config: BalancerConfig,
    pub holders: Vec<Holder<'a>>,
    pub pieces: Vec<Piece<'a>>,
    plan: Plan,
}

/// A broker.
pub(super) struct Holder<'a> {
    pub id: BrokerId,
    pub rack: Option<&'a Str>,
    pub role: Role,
    pub is_calm: bool,
    /// Those that it has a replica of.
    pub pieces: Vec<usize>,
    pub leaders: usize,
    /// In bytes per second.
    pub traffic: u64,
    /// As it reported.
    pub space: Space,
    /// What is on its way there.
    pub arriving_bytes: u64,
    /// Whether a replica has yet to leave it.
    is_shedding: bool,
    copies_in: usize,
    copies_out: usize,
    hand_offs: usize,
}

/// A partition.
pub(super) struct Piece<'a> {
    pub id: PartitionId,
    pub state: &'a Partition,
    /// The first is the preferred leader.
    pub holders: Vec<usize>,
    pub size_bytes: Option<u64>,
    pub rate: Rate,
    /// It has a leader, is not pinned, is in no step, and is not being copied.
    pub is_free: bool,
    /// It is in no move, and all its replicas are in sync on brokers that stay.
    is_sound: bool,
    leader: Option<usize>,
}

impl<'a> Board<'a> {
    pub async fn new(image: &'a Image, outlook: &Outlook, pace: &mut impl Pace) -> Self {
        let (holders, pieces, plan) = Default::default();
        let mut board = Self { config: outlook.config, holders, pieces, plan };
        let mut places = BTreeMap::new();
        for broker in image.brokers() {
            places.insert(broker.id, board.holders.len());
            board.holders.push(Holder::new(broker.id, image, outlook));
        }
        for (id, state) in image.partitions() {
            for &replica in &state.replicas {
                places.entry(replica).or_insert_with(|| {
                    board.holders.push(Holder::new(replica, image, outlook));
                    board.holders.len() - 1
                });
            }
            board.add(id, state, outlook, &places);
            board.pace_at(board.pieces.len(), pace).await;
        }
        board
    }

    /// For a pass over all the pieces.
    pub async fn pace_at(&self, piece: usize, pace: &mut impl Pace) {
        if piece.is_multiple_of(64) {
            pace().await;
        }
    }

    pub fn is_still(&self) -> bool {
        self.plan.steps.is_empty() && self.plan.yielding.is_empty()
    }

    pub fn serving(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.holders.len()).filter(|&holder| self.holders[holder].role == Role::Serving)
    }

    /// Those of a broker's pieces that may move for the sake of balance.
    pub fn movable(&self, holder: usize) -> impl Iterator<Item = usize> {
        self.holders[holder].pieces.iter().copied().filter(|&piece| self.pieces[piece].is_movable())
    }

    /// How many of a piece's replicas, other than that on `from`, are in the rack of `to`.
    pub fn rack_mates(&self, piece: usize, from: usize, to: usize) -> usize {
        let Some(rack) = self.holders[to].rack else { return 0 };
        let others = self.pieces[piece].holders.iter().filter(|&&holder| holder != from);
        others.filter(|&&holder| self.holders[holder].rack == Some(rack)).count()
    }

    /// Whether `to` could have a replica, sooner or later.
    pub fn fits(&self, piece: usize, to: usize) -> bool {
        let (piece, holder) = (&self.pieces[piece], &self.holders[to]);
        !piece.holders.contains(&to)
            && piece.size_bytes.is_some_and(|size| {
                let percent = holder.space.percent_with(holder.arriving_bytes.saturating_add(size));
                percent <= self.config.disk_percent_max - DISK_MARGIN_PERCENT
            })
    }

    /// Whether it fits, and leaves the racks no closer together.
    pub fn may_copy(&self, piece: usize, from: usize, to: usize) -> bool {
        self.fits(piece, to)
            && self.rack_mates(piece, from, to) <= self.rack_mates(piece, from, from)
    }

    pub fn can_receive(&self, to: usize) -> bool {
        self.holders[to].copies_in < self.config.copies_max
    }

    /// It is the leader that sends a copy.
    pub fn can_send(&self, piece: usize) -> bool {
        let leader = self.pieces[piece].leader;
        leader.is_some_and(|leader| self.holders[leader].copies_out < self.config.copies_max)
    }

    pub fn can_send_both(&self, one: usize, other: usize) -> bool {
        let shared = self.pieces[one].leader.filter(|&it| self.pieces[other].leader == Some(it));
        shared.is_none_or(|leader| self.holders[leader].copies_out + 1 < self.config.copies_max)
    }

    pub fn can_hand_off(&self, from: usize) -> bool {
        self.holders[from].hand_offs < HAND_OFFS_MAX
    }

    /// The new replica takes the old one's place in the order.
    pub fn copy(&mut self, piece: usize, from: usize, to: usize, aim: Aim) {
        self.start_copy(piece, to);
        self.holders[from].pieces.retain(|&other| other != piece);
        self.holders[from].is_shedding = true;
        self.holders[to].pieces.push(piece);
        let replace = |&holder: &usize| if holder == from { to } else { holder };
        let holders = self.pieces[piece].holders.iter().map(replace).collect();
        self.step(piece, from, holders, aim);
    }

    pub fn hand_off(&mut self, piece: usize, to: usize, aim: Aim) {
        let mut holders = self.pieces[piece].holders.clone();
        let from = holders[0];
        let place = holders.iter().position(|&holder| holder == to).unwrap_or(0);
        holders.swap(0, place);
        self.holders[from].hand_offs += 1;
        self.step(piece, from, holders, aim);
    }

    /// The counts catch up with this in the next plan.
    pub fn call_off(&mut self, piece: usize, from: BrokerId) {
        let Piece { id: partition, state, .. } = self.pieces[piece];
        let (partition_epoch, target) = (state.partition_epoch, state.origin().collect());
        self.plan.steps.push(Step { partition, partition_epoch, from, target, aim: Aim::CallOff });
    }

    pub fn finish(self) -> Plan {
        let is_emptied =
            |it: &&Holder| it.role == Role::Leaving && it.pieces.is_empty() && !it.is_shedding;
        let emptied = self.holders.iter().filter(is_emptied).map(|holder| holder.id).collect();
        Plan { emptied, ..self.plan }
    }

    fn add(
        &mut self,
        id: PartitionId,
        state: &'a Partition,
        outlook: &Outlook,
        places: &BTreeMap<BrokerId, usize>,
    ) {
        let (piece, (size_bytes, rate)) = (self.pieces.len(), outlook.measure(id));
        let holders = Vec::from_iter(state.target().map(|id| places[&id]));
        let leader = places.get(&state.leader).copied();
        // A move that has made its copies may be waiting for a replica that needs rebuilding.
        let behind = || state.adding.iter().filter(|id| !state.isr.contains(id));
        let is_free = leader.is_some() && !state.is_pinned && behind().next().is_none();
        let is_sound = state.isr.len() == state.replicas.len()
            && !state.is_moving()
            && state.successor == BrokerId::NONE
            && holders.iter().all(|&holder| self.holders[holder].role == Role::Serving);
        holders.iter().for_each(|&holder| self.holders[holder].pieces.push(piece));
        self.pieces.push(Piece { id, state, holders, size_bytes, rate, is_free, is_sound, leader });
        self.count(piece, |total, part| total.saturating_add(part));

        state.removing.iter().for_each(|id| self.holders[places[id]].is_shedding = true);
        // A move that waits for a broker to return must hold up no other.
        if state.is_balancers_move() && leader.is_some() && behind().next().is_some() {
            behind().for_each(|id| self.start_copy(piece, places[id]));
            self.plan.yielding.extend(&state.removing);
        } else if let Some(leader) = leader.filter(|_| state.successor != BrokerId::NONE) {
            self.holders[leader].hand_offs += 1;
            self.plan.yielding.insert(state.leader);
        }
    }

    fn start_copy(&mut self, piece: usize, to: usize) {
        let Piece { size_bytes, leader, .. } = self.pieces[piece];
        let holder = &mut self.holders[to];
        holder.copies_in += 1;
        holder.arriving_bytes = holder.arriving_bytes.saturating_add(size_bytes.unwrap_or(0));
        leader.into_iter().for_each(|leader| self.holders[leader].copies_out += 1);
    }

    fn step(&mut self, piece: usize, from: usize, holders: Vec<usize>, aim: Aim) {
        let target = holders.iter().map(|&holder| self.holders[holder].id).collect();
        self.count(piece, |total, part| total.saturating_sub(part));
        (self.pieces[piece].holders, self.pieces[piece].is_free) = (holders, false);
        self.count(piece, |total, part| total.saturating_add(part));
        let Piece { id: partition, state, .. } = self.pieces[piece];
        let (partition_epoch, from) = (state.partition_epoch, self.holders[from].id);
        self.plan.steps.push(Step { partition, partition_epoch, from, target, aim });
    }

    /// Adds a piece to its holders' leaders and traffic, or takes it away.
    fn count(&mut self, piece: usize, apply: fn(u64, u64) -> u64) {
        let piece = &self.pieces[piece];
        for &place in &piece.holders {
            let holder = &mut self.holders[place];
            holder.leaders = apply(holder.leaders as u64, piece.prefers(place).into()) as usize;
            holder.traffic = apply(holder.traffic, piece.traffic_on(place));
        }
    }
}

impl<'a> Holder<'a> {
    fn new(id: BrokerId, image: &'a Image, outlook: &Outlook) -> Self {
        let member = outlook.members.get(&id);
        let load = member.and_then(|member| member.load.as_ref());
        Self {
            id,
            rack: image.broker(id).and_then(|broker| broker.rack.as_ref()),
            role: member.map_or(Role::Dead, |member| member.role),
            is_calm: member.is_some_and(|member| member.is_calm),
            pieces: Vec::new(),
            leaders: 0,
            traffic: 0,
            space: load.map(|load| load.space).unwrap_or_default(),
            arriving_bytes: 0,
            is_shedding: false,
            copies_in: 0,
            copies_out: 0,
            hand_offs: 0,
        }
    }
}

impl Piece<'_> {
    pub fn is_movable(&self) -> bool {
        self.is_free && self.is_sound
    }

    pub fn prefers(&self, holder: usize) -> bool {
        self.holders.first() == Some(&holder)
    }

    /// Every replica takes the records in, and the leader sends them out.
    pub fn traffic_on(&self, holder: usize) -> u64 {
        if self.prefers(holder) { self.rate.total() } else { self.rate.bytes_in }
    }
}
