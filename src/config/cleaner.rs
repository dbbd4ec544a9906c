//! The settings of cleaner, checked and typed.

use super::sources::{ConfigError, Given};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CleanerSettings {}

impl CleanerSettings {
    pub(super) fn read(_given: &Given) -> Result<Self, ConfigError> {
        Ok(Self {})
    }
}
