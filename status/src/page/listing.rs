//! One page of a list that may be long.

use serde_json::{Value, json};

pub(super) const PAGE_ROWS: usize = 16;

/// Makes rows of only that page's items. A page that does not exist stands for the nearest.
pub(super) fn listing<T>(items: &[T], page: usize, row: impl Fn(&T) -> Value) -> Value {
    let pages = items.len().div_ceil(PAGE_ROWS).max(1);
    let page = page.clamp(1, pages);
    let skipped = (page - 1) * PAGE_ROWS;
    let rows: Vec<_> = items[skipped..].iter().take(PAGE_ROWS).map(row).collect();
    json!({ "count": items.len(), "page": page, "pages": pages, "skipped": skipped, "rows": rows })
}
