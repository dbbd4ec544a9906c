//! The transactional ids of one partition. Every change is written to the log, and counted.

use std::collections::BTreeMap;
use std::ops::Deref;

use protocol::messages::transaction_log::TransactionLogKey;
use protocol::{DecodeError, RecordKey, Str, leading_number};

use super::state::Transaction;
use crate::coordinator::{Entry, Turn};

const RECORD_VERSION: i16 = 1;

/// A long id counts as several, so that a limit on their number bounds their memory.
const SLOT_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Store {
    by_id: BTreeMap<Str, Transaction>,
    slots: usize,
    /// Of all transactions together.
    partition_count: usize,
}

impl Store {
    pub(super) fn replay(&mut self, entry: Entry) -> Result<(), DecodeError> {
        let record_type = leading_number(&entry.key)?;
        if record_type != TransactionLogKey::TYPE {
            let variant = record_type.into();
            return Err(DecodeError::UnknownVariant { of: "a record's type", variant });
        }
        let id = TransactionLogKey::decode(&entry.key)?.transactional_id;
        let record = entry.value.as_ref().map(TransactionLogKey::decode_value).transpose()?;
        self.set(id, record.map(Transaction::from_record).transpose()?);
        Ok(())
    }

    /// Without a transaction, forgets the id.
    pub(super) fn write(&mut self, id: &Str, transaction: Option<Transaction>, turn: &mut Turn) {
        let key = TransactionLogKey { transactional_id: id.clone() };
        match &transaction {
            Some(transaction) => turn.write(&key, &transaction.to_record(), RECORD_VERSION),
            None => turn.delete(&key),
        };
        // One record may fill a batch.
        turn.end_batch();
        self.set(id.clone(), transaction);
    }

    /// The ids that there would be with this new one, as the limit counts them.
    pub(super) fn slots_with(&self, id: &str) -> usize {
        self.slots + slots(id)
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partition_count
    }

    fn set(&mut self, id: Str, new: Option<Transaction>) {
        let slots = slots(&id);
        let old = match new {
            Some(new) => {
                self.slots += slots;
                self.partition_count += new.partition_count();
                self.by_id.insert(id, new)
            }
            None => self.by_id.remove(&id),
        };
        if let Some(old) = old {
            self.slots -= slots;
            self.partition_count -= old.partition_count();
        }
    }
}

impl Deref for Store {
    type Target = BTreeMap<Str, Transaction>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

fn slots(id: &str) -> usize {
    id.len().div_ceil(SLOT_BYTES)
}
