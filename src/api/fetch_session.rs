//! Incremental fetch sessions (KIP-227): a fetch names, and is told of, only what has changed.
//!
//! A session lives on its connection and ends with it, so no shard shares a cache. Clients start a
//! new session on a new connection anyway.

use protocol::ErrorCode;
use protocol::messages::fetch::FetchRequest;
use shards::Charge;

use super::Context;
use super::fetch::TOPIC_IDS_FROM;
use super::fetch_list::FetchList;
use crate::acl::Edition;
use crate::host::Host;
use crate::node::{Reader, Rota};

/// Followers' sessions have this much more, once the shard has no memory for sessions left.
pub(super) const FOLLOWER_RESERVE_BYTES: usize = 64 << 20;

const OPEN: i32 = 0;
const CLOSE: i32 = -1;

/// The partitions of one fetch, and of the next if it has an id.
pub(super) struct Session {
    pub(super) list: FetchList,
    /// None for a fetch that stands alone.
    kept: Option<Kept>,
    is_full: bool,
}

struct Kept {
    id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    /// For whom the partitions were last read.
    reader: Reader,
    acls: Edition,
    rota: Rota,
    /// A follower needs no slot.
    _slot: Option<Charge>,
    memory: Option<Charge>,
}

impl Session {
    /// The session that the request opens or continues, brought up to date with it.
    pub(super) fn resume<H: Host>(
        context: &Context<'_, H>,
        request: &FetchRequest,
        reader: &Reader,
        kept: &mut Option<Self>,
    ) -> Result<Self, ErrorCode> {
        let uses_topic_ids = context.version >= TOPIC_IDS_FROM;
        let mut session = match request.session_epoch {
            OPEN | CLOSE => Self::replace(context, request, reader, kept),
            _ => Self::take_up(request, uses_topic_ids, kept)?,
        };
        let list = &mut session.list;
        list.merge(request, uses_topic_ids);
        let Some(state) = &mut session.kept else { return Ok(session) };
        let has_new_acls = state.acls.follow(context.shard.view().image.acls());
        if !session.is_full {
            list.forget(request, uses_topic_ids);
            let turns = state.rota.take_turns(list.places(), context.shard.host.now());
            list.give_turns(if state.reader == *reader && !has_new_acls {
                turns
            } else {
                usize::MAX
            });
            state.reader.clone_from(reader);
        }
        state.next_epoch = state.next_epoch.checked_add(1).unwrap_or(1);
        state.memory = None;
        state.memory = context.api.session_memory.try_take(list.size_bytes());
        // Without a session's rotation, a follower's busy partitions would starve the rest.
        if state.memory.is_none() && reader.is_follower() {
            state.memory = context.api.follower_session_memory.try_take(list.size_bytes());
        }
        match (state.memory.is_some(), session.is_full) {
            (false, false) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
            (false, true) => session.kept = None,
            (true, false) if list.len() == 0 => session.kept = None,
            (true, _) => {}
        }
        Ok(session)
    }

    /// 0 if there is none to continue.
    pub(super) fn id(&self) -> i32 {
        self.kept.as_ref().map_or(0, |kept| kept.id)
    }

    /// Whether the response must list every partition.
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Keeps the session for the next fetch.
    pub(super) fn suspend(self, kept: &mut Option<Self>) {
        if self.kept.is_some() {
            *kept = Some(self);
        }
    }

    /// For a fetch that is answered with nothing, which opens no session. Returns the id to tell.
    pub(super) fn pass_over(self, kept: &mut Option<Self>) -> i32 {
        if self.is_full {
            return 0;
        }
        let id = self.id();
        self.suspend(kept);
        id
    }

    fn replace<H: Host>(
        context: &Context<'_, H>,
        request: &FetchRequest,
        reader: &Reader,
        old: &mut Option<Self>,
    ) -> Self {
        let opens = request.session_epoch == OPEN;
        old.take_if(|session| opens || session.id() == request.session_id);
        let slot = opens.then(|| context.api.session_slots.try_take(1));
        let host = &context.shard.host;
        let kept = slot.filter(|slot| slot.is_some() || reader.is_follower()).map(|_slot| Kept {
            id: (host.random() as i32 & i32::MAX).max(1),
            next_epoch: OPEN,
            uses_topic_ids: context.version >= TOPIC_IDS_FROM,
            reader: reader.clone(),
            acls: Edition::default(),
            rota: Rota::new(&context.shard.settings, host.now()),
            _slot,
            memory: None,
        });
        Self { list: FetchList::new(), kept, is_full: true }
    }

    fn take_up(
        request: &FetchRequest,
        uses_topic_ids: bool,
        kept: &mut Option<Self>,
    ) -> Result<Self, ErrorCode> {
        let state = kept.as_ref().and_then(|session| session.kept.as_ref());
        let state = state.filter(|state| state.id == request.session_id);
        match state.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)? {
            state if state.next_epoch != request.session_epoch => {
                Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH)
            }
            state if state.uses_topic_ids != uses_topic_ids => {
                Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR)
            }
            _ => kept.take().ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
        }
        .map(|session| Self { is_full: false, ..session })
    }
}
