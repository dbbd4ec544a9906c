//! Writes the tables of `docs/settings.md` from the table of settings, and fails if they are stale.

use std::fs;

use super::setting::{Effect, Section, Setting};
use super::table::{self, BROKER_SECTIONS, TOPIC_SECTIONS};
use super::value::Check;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const MARKER: &str = "<!-- The rest is generated from src/config/table/. -->\n";

#[test]
fn reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).expect("the page has lost its marker");
    let current = format!("{introduction}{MARKER}{}", tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == current,
        "docs/settings.md is stale; run: UPDATE_DOCS=1 cargo test -p shardlog --lib reference_page"
    );
}

fn tables() -> String {
    let (ignored, others): (Vec<_>, Vec<_>) = BROKER_SECTIONS
        .iter()
        .copied()
        .flatten()
        .partition(|section| section.effect == Effect::Ignored);
    let topics = TOPIC_SECTIONS.iter().copied().flatten().collect();
    let chapters =
        [("Broker", others), ("Topics", topics), ("Broker settings without effect", ignored)];
    let mut text = String::new();
    for (title, sections) in chapters {
        text += &format!("\n## {title}\n");
        for section in sections {
            text += &format!("\n### {}\n\n{}", section.title, body(section));
        }
    }
    text
}

fn body(section: &Section) -> String {
    let (verdict, last_column) = match section.effect {
        Effect::Honoured => ("Honoured", "Meaning"),
        Effect::Ignored => ("No effect", "Why"),
        Effect::Refused => ("Refused", "Why"),
    };
    if section.rows.iter().all(|row| row.help.is_empty()) {
        let names: String = section.rows.iter().map(|row| format!("- `{}`\n", row.name)).collect();
        return format!("{verdict}: {}.\n\n{names}", section.help);
    }
    let rows: String = section.settings().map(|setting| row(&setting)).collect();
    format!("| Setting | Type | Default | {last_column} |\n|---|---|---|---|\n{rows}")
}

fn row(setting: &Setting) -> String {
    let Setting { name, help, .. } = setting;
    let mut kind = format!("{:?}", setting.kind).to_lowercase();
    if setting.check != Check::Any {
        kind += &format!(", {}", setting.check);
    }
    let default = match setting.default {
        None => "unset".into(),
        Some("") => "empty".into(),
        Some(text) => format!("`{text}`"),
    };
    let is_live = setting.effect == Effect::Honoured && table::is_live(setting);
    let live = if is_live { " Can be changed at run time." } else { "" };
    format!("| `{name}` | {kind} | {default} | {help}{live} |\n")
}
