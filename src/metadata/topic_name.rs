//! Which names a topic may have. A name becomes part of a path, so nothing else may pass.

use crate::config::quoted;

pub(crate) const GROUPS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Leaves room in a 255-byte file name for a dash and five digits.
const NAME_BYTES_MAX: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Topic name {name} is invalid: {reason}.")]
pub(crate) struct InvalidTopicName {
    name: String,
    reason: &'static str,
}

pub(crate) fn check_topic_name(name: &str) -> Result<(), InvalidTopicName> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let reason = match name {
        "" => "it is empty",
        "." | ".." => "it is reserved",
        _ if !name.bytes().all(is_legal) => {
            "only ASCII letters, digits, '.', '_' and '-' may be used"
        }
        _ if name.len() > NAME_BYTES_MAX => "it is longer than 249 characters",
        _ => return Ok(()),
    };
    Err(InvalidTopicName { name: quoted(name), reason })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kafkas_rules() {
        for name in ["a", "...", "__A.b-9", &"x".repeat(249)] {
            assert_eq!(check_topic_name(name), Ok(()));
        }
        for name in ["", ".", "..", "a b", "../a", "a\0", "é", &"x".repeat(250)] {
            assert!(check_topic_name(name).is_err(), "{name}");
        }
    }
}
