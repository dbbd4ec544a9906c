//! What the reader has chosen to see: filters, pages, and the topic and group that are open.

use std::collections::BTreeMap;

/// The page keeps these pairs in its address, so they may be anything. What makes no sense is ignored.
pub(super) struct Query(BTreeMap<String, String>);

/// Text that a name must contain, in any case.
pub(super) struct Filter(String);

impl Query {
    pub(super) fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Counted from 1.
    pub(super) fn page(&self, list: &str) -> usize {
        self.get(&format!("{list}.page")).and_then(|page| page.parse().ok()).unwrap_or(1)
    }

    pub(super) fn filter(&self, list: &str) -> Filter {
        Filter(self.get(&format!("{list}.filter")).unwrap_or_default().trim().to_lowercase())
    }
}

impl Filter {
    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.is_empty() || name.to_lowercase().contains(&self.0)
    }
}
