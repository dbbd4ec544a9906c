//! Tables, paragraphs and amounts, for a terminal.

use std::fmt::Display;
use std::path::Path;

use comfy_table::Table;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

const WIDTH: usize = 100;
const LAST_COLUMN_WIDTH_MIN: usize = 40;

/// Only the last column is broken into lines.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Table {
    let mut rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width_of = |column: usize| {
        rows.iter().map(|row| row[column].len()).fold(header[column].len(), usize::max)
    };
    let taken = (0..N - 1).map(width_of).sum::<usize>() + " | ".len() * N + 1;
    let left = WIDTH.saturating_sub(taken).max(LAST_COLUMN_WIDTH_MIN);
    rows.iter_mut().for_each(|row| row[N - 1] = lines(&row[N - 1], left).join("\n"));

    let mut table = Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(header).add_rows(rows);
    table
}

/// `text` broken into lines: the first starts with `label`, and the rest are indented to match.
pub(crate) fn paragraph(label: &str, text: &str) -> String {
    let indent = format!("\n{}", " ".repeat(label.len()));
    label.to_owned() + &lines(&printable(text), WIDTH - label.len()).join(&indent)
}

fn lines(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// A terminal would obey control characters.
pub(crate) fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// As one word for a shell.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:,+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(crate) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn size(bytes: u64) -> String {
    let units = [(1 << 40, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit) {
        Some((unit, name)) => {
            let digits = usize::from(bytes < 10 * unit && !bytes.is_multiple_of(unit));
            format!("{:.digits$} {name}", bytes as f64 / unit as f64)
        }
        None => format!("{bytes} bytes"),
    }
}

/// `1 shard`, `2 shards`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
