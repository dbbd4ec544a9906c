//! What `shardlog dump` prints: one line for each item of a file, as text or as JSON.
//!
//! Values are JSON in both forms, with every character escaped that a terminal might obey.

use std::fmt::Write as _;
use std::io::{self, Write};

pub(crate) use serde_json::Value;

pub(crate) struct Listing<'a> {
    out: &'a mut dyn Write,
    is_json: bool,
    /// Whether batches are listed with their keys and values.
    pub(crate) shows_records: bool,
    pub(crate) damage_count: usize,
}

/// Lists an item of some kind, with `name: value` pairs.
macro_rules! list {
    ($listing:expr, $kind:expr, { $($name:ident: $value:expr),* $(,)? }) => {
        $listing.item($kind, &[$((stringify!($name), ::serde_json::json!($value))),*])
    };
}
pub(crate) use list;

impl<'a> Listing<'a> {
    pub(crate) fn new(out: &'a mut dyn Write, is_json: bool, shows_records: bool) -> Self {
        Self { out, is_json, shows_records, damage_count: 0 }
    }

    pub(crate) fn item(&mut self, kind: &str, fields: &[(&str, Value)]) -> io::Result<()> {
        let line = if self.is_json {
            let fields = fields.iter().map(|(name, value)| format!(",\"{name}\":{value}"));
            format!("{{\"kind\":\"{kind}\"{}}}", String::from_iter(fields))
        } else {
            let fields = fields.iter().map(|(name, value)| format!(" {name}={value}"));
            format!("{kind}{}", String::from_iter(fields))
        };
        writeln!(self.out, "{}", defuse(&line))
    }

    pub(crate) fn damage(&mut self, position: u64, problem: impl ToString) -> io::Result<()> {
        self.damage_count += 1;
        list!(self, "damage", { position: position, problem: problem.to_string() })
    }

    /// Reports the bytes up to `resumed` as lost, or all the rest if nothing sound follows.
    pub(crate) fn gap(
        &mut self,
        position: u64,
        problem: &str,
        resumed: Option<u64>,
    ) -> io::Result<()> {
        match resumed {
            Some(resumed) => {
                self.damage(position, format!("{problem}; going on at byte {resumed}"))
            }
            None => {
                self.damage(position, format!("{problem}; nothing sound follows, as after a crash"))
            }
        }
    }
}

/// A string if the bytes are UTF-8, and otherwise their hexadecimal digits in an object.
pub(crate) fn bytes(bytes: &[u8]) -> Value {
    let hex = || String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    str::from_utf8(bytes).map_or_else(|_| serde_json::json!({ "hex": hex() }), Value::from)
}

/// JSON lets through DEL, the C1 controls, and the characters that reorder or hide text.
fn defuse(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_ascii_graphic() || c.escape_debug().len() == 1 {
            safe.push(c);
        } else {
            c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(safe, "\\u{unit:04x}"));
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_can_steer_the_terminal_and_json_gives_it_back() {
        let text = "é \"\x1b[2J\n\x7f\u{9b}\u{202e}\u{e0001}";
        let print = |is_json| {
            let mut out = Vec::new();
            let mut listing = Listing::new(&mut out, is_json, true);
            list!(listing, "record", { key: bytes(text.as_bytes()), value: bytes(b"\xff\x1b") })
                .unwrap();
            String::from_utf8(out).unwrap()
        };
        let key = r#""é \"\u001b[2J\n\u007f\u009b\u202e\udb40\udc01""#;
        assert_eq!(print(false), format!("record key={key} value={{\"hex\":\"ff1b\"}}\n"));
        assert_eq!(serde_json::from_str::<Value>(&print(true)).unwrap()["key"], text);
    }
}
