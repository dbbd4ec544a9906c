//! The settings of groups, checked and typed.

use super::sources::{ConfigError, Given};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupSettings {}

impl GroupSettings {
    pub(super) fn read(_given: &Given) -> Result<Self, ConfigError> {
        Ok(Self {})
    }
}
