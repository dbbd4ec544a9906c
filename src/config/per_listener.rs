//! The values that one listener has: `listener.name.<listener>.<setting>`, or else the broker's.

use super::layers::Layers;
use super::sources::Given;
use super::table::{BROKER, LISTENER_PREFIX};
use super::value::Value;

impl Given {
    /// The key that gives `listener` its value of `name`, for [`Self::error`] and [`Self::has`].
    pub fn key_for(&self, listener: &str, name: &str) -> String {
        let own = own_key(listener, name);
        if self.has(&own) { own } else { name.into() }
    }

    pub fn get_for(&self, listener: &str, name: &'static str) -> Value<'_> {
        self.get_under(&self.key_for(listener, name), name)
    }
}

impl<'a> Layers<'a> {
    /// The listener's own value now, in whichever layer. None if it has only the broker's.
    pub(super) fn own_value(&self, listener: &str, name: &'static str) -> Option<Value<'a>> {
        let key = own_key(listener, name);
        let texts = [self.broker, self.cluster, &self.settings.given].map(|layer| layer.get(&*key));
        texts.into_iter().flatten().find_map(|text| BROKER[name].parse(text).ok())
    }
}

/// `name` may begin with a SASL mechanism.
pub(super) fn own_key(listener: &str, name: &str) -> String {
    format!("{LISTENER_PREFIX}{listener}.{name}").to_ascii_lowercase()
}
