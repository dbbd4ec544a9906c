//! The settings of transactions, checked and typed.

use super::sources::{ConfigError, Given};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TransactionSettings {}

impl TransactionSettings {
    pub(super) fn read(_given: &Given) -> Result<Self, ConfigError> {
        Ok(Self {})
    }
}
