//! What a command has found, as tables for people or as JSON for scripts.

use std::io::{self, Write};

use comfy_table::CellAlignment;
use indicatif::HumanBytes;
use protocol::{BrokerId, Offset, PartitionIndex, Str};
use serde_json::{Map, Value};

use crate::Error;

#[derive(clap::Args)]
pub(crate) struct Format {
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    /// In JSON, each table is a member of one object. A reader that has left is no failure.
    pub(crate) fn print(&self, tables: &[Table]) -> Result<(), Error> {
        let text = if self.json {
            let members = tables.iter().map(|table| (table.name.into(), table.to_json()));
            format!("{:#}\n", Value::Object(members.collect()))
        } else {
            let filled = tables.iter().filter(|table| !table.rows.is_empty());
            Vec::from_iter(filled.map(Table::to_text)).join("\n")
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::Output(error)),
            _ => Ok(()),
        }
    }
}

pub(crate) struct Table {
    name: &'static str,
    rows: Vec<Row>,
    /// It has one row, and is an object in JSON rather than an array.
    is_single: bool,
}

/// Cells under the names that they have in JSON. All rows of a table have the same.
pub(crate) type Row = Vec<(&'static str, Cell)>;

/// Makes a [`Row`] of `name: value` pairs.
macro_rules! row {
    ($($name:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($name), $crate::report::Cell::from($value))),*]
    };
}
pub(crate) use row;

impl Table {
    pub(crate) fn new(name: &'static str, rows: impl IntoIterator<Item = Row>) -> Self {
        Self { name, rows: rows.into_iter().collect(), is_single: false }
    }

    pub(crate) fn single(name: &'static str, row: Row) -> Self {
        Self { name, rows: vec![row], is_single: true }
    }

    fn to_json(&self) -> Value {
        let object = |row: &Row| {
            Map::from_iter(row.iter().map(|(name, cell)| (name.to_string(), cell.to_json())))
        };
        if self.is_single {
            object(&self.rows[0]).into()
        } else {
            self.rows.iter().map(object).collect()
        }
    }

    fn to_text(&self) -> String {
        let heading = |name: &str| {
            let words = name.replace("_per_second", "/s").replace("_bytes", "");
            words.replace('_', " ").to_uppercase()
        };
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.set_header(self.rows[0].iter().map(|(name, _)| heading(name)));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|(_, cell)| cell.to_text())));
        for (place, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.rows.iter().any(|row| row[place].1.is_number()) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt() + "\n"
    }
}

pub(crate) enum Cell {
    Unknown,
    Text(Str),
    Flag(bool),
    Number(i64),
    Bytes(u64),
    /// From 0 to 1.
    Share(f64),
    List(Vec<Cell>),
}

impl Cell {
    /// The protocol says "unknown" with a negative number.
    pub(crate) fn bytes(count: i64) -> Self {
        count.try_into().map_or(Self::Unknown, Self::Bytes)
    }

    fn is_number(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Bytes(_) | Self::Share(_))
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Unknown => Value::Null,
            Self::Text(text) => text.as_str().into(),
            Self::Flag(flag) => (*flag).into(),
            Self::Number(number) => (*number).into(),
            Self::Bytes(count) => (*count).into(),
            Self::Share(share) => (*share).into(),
            Self::List(cells) => cells.iter().map(Self::to_json).collect(),
        }
    }

    fn to_text(&self) -> String {
        match self {
            Self::Unknown => "-".into(),
            Self::List(cells) if cells.is_empty() => "-".into(),
            Self::Text(text) if text.is_empty() => "-".into(),
            // Any client can name a group, and a terminal would obey its control characters.
            Self::Text(text) => text.escape_debug().to_string(),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
            Self::Number(number) => number.to_string(),
            Self::Bytes(count) => HumanBytes(*count).to_string(),
            Self::Share(share) => format!("{:.0}%", share * 100.0),
            Self::List(cells) => Vec::from_iter(cells.iter().map(Self::to_text)).join(","),
        }
    }
}

macro_rules! cells {
    ($($value:ident: $type:ty => $cell:expr,)*) => {$(
        impl From<$type> for Cell {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cells! {
    text: &str => Self::Text(text.into()),
    text: &Str => Self::Text(text.clone()),
    flag: bool => Self::Flag(flag),
    number: i64 => if number < 0 { Self::Unknown } else { Self::Number(number) },
    number: i32 => i64::from(number).into(),
    count: usize => Self::Number(count as i64),
    id: BrokerId => id.0.into(),
    index: PartitionIndex => index.0.into(),
    offset: Offset => offset.0.into(),
    ids: &[BrokerId] => Self::List(ids.iter().copied().map(Self::from).collect()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_and_json_show_the_same_cells() {
        let table = Table::new(
            "disks",
            [
                row! { path: "/a", size_bytes: Cell::bytes(2048), is_full: true },
                row! { path: "/b/c", size_bytes: Cell::bytes(-1), is_full: false },
            ],
        );
        assert_eq!(
            table.to_text(),
            "PATH      SIZE  IS FULL\n/a    2.00 KiB  yes\n/b/c         -  no\n"
        );
        let rows = json!([
            { "path": "/a", "size_bytes": 2048, "is_full": true },
            { "path": "/b/c", "size_bytes": null, "is_full": false },
        ]);
        assert_eq!(table.to_json(), rows);
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        let shown = Cell::from("é\x1b[2J\n\u{9b}\u{202e}").to_text();
        assert_eq!(shown, r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
