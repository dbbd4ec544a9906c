//! What a shard knows of clients' quotas.

use std::cell::Cell;
use std::sync::{Arc, PoisonError};

use super::shard::Shard;
use crate::config::QuotaSettings;
use crate::host::Host;
use crate::metadata::Image;
use crate::quota::{Account, QuotaKind};

pub(crate) struct QuotaNews {
    /// Whether any client's requests may have a limit.
    pub(crate) are_set: Cell<bool>,
    /// Rises with each change, after which accounts must be opened again.
    pub(crate) epoch: Cell<u64>,
}

impl QuotaNews {
    pub(super) fn new(settings: &QuotaSettings) -> Self {
        Self { are_set: Cell::new(has_defaults(settings)), epoch: Cell::new(0) }
    }
}

impl<H: Host> Shard<H> {
    /// It takes a lock, so a connection keeps what it returns.
    pub(crate) fn open_account(&self, kind: QuotaKind, client: (&str, &str)) -> Option<Account> {
        let books = (&self.settings.quotas, &self.mailboxes.ledger);
        self.view().image.quotas().account(kind, client, books, self.host.now())
    }

    /// To be called before `image` replaces the view's.
    pub(super) fn take_quotas(&self, image: &Image) {
        if !Arc::ptr_eq(self.view().image.quotas(), image.quotas()) {
            let are_set = image.quotas().limits_requests() || has_defaults(&self.settings.quotas);
            self.quotas.are_set.set(are_set);
            self.quotas.epoch.update(|epoch| epoch + 1);
        }
        if self.id.0 == 0 {
            *self.mailboxes.image.lock().unwrap_or_else(PoisonError::into_inner) = image.clone();
        }
    }
}

fn has_defaults(settings: &QuotaSettings) -> bool {
    settings.produce_default.or(settings.fetch_default).is_some()
}
