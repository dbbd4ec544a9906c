//! What becomes of Kafka's settings, as a table for `docs/compatibility.md`.

use std::collections::BTreeSet;

use super::setting::{Effect, Section};
use super::table::{BROKER_SECTIONS, GROUP_SECTIONS, TOPIC_SECTIONS};

/// `kafkas` gives the names that Kafka has in a scope. It panics if the table lacks one.
pub(crate) fn coverage<'a>(kafkas: impl Fn(&str) -> BTreeSet<&'a str>) -> String {
    let mut text = String::from("| Of a | Here | Number | Which |\n|---|---|---|---|\n");
    let scopes =
        [("broker", BROKER_SECTIONS), ("topic", TOPIC_SECTIONS), ("group", GROUP_SECTIONS)];
    for (scope, sections) in scopes {
        let mut left = kafkas(scope);
        assert!(!left.is_empty(), "Kafka has named no setting of a {scope}");
        for (effect, verdict) in [
            (Effect::Honoured, "Served"),
            (Effect::Ignored, "Accepted without effect"),
            (Effect::Refused, "Absent: any value but the default is refused"),
        ] {
            let before = left.len();
            let wanted = sections.iter().copied().flatten().filter(|it| it.effect == effect);
            let parts = Vec::from_iter(wanted.filter_map(|it| take(scope, it, &mut left)));
            if !parts.is_empty() {
                let (count, parts) = (before - left.len(), parts.join(", "));
                text += &format!("| {scope} | {verdict} | {count} | {parts} |\n");
            }
        }
        assert!(left.is_empty(), "src/config/table/ lacks these settings of a {scope}: {left:#?}");
    }
    text
}

/// Takes a section's names out of `left`. The reference page lists them, unless they are a group's.
fn take(scope: &str, section: &Section, left: &mut BTreeSet<&str>) -> Option<String> {
    let names = section.rows.iter().filter(|row| left.remove(row.name));
    let (names, title) =
        (Vec::from_iter(names.map(|row| format!("`{}`", row.name))), section.title);
    let anchor = title.to_lowercase().replace([':', '\'', ','], "").replace(' ', "-");
    match (scope, names.len()) {
        (_, 0) => None,
        ("group", 1..=3) => Some(names.join(", ")),
        ("group", count) => Some(format!("{title} ({count})")),
        (_, count) => Some(format!("[{title}](settings.md#{anchor}) ({count})")),
    }
}
