//! Java's `.properties` syntax, with the line on which each entry starts.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const FILE_BYTES_MAX: u64 = 4 << 20;

/// The entries of a file, in order. An error is one line that names the file.
pub fn read(path: &Path) -> Result<Vec<Property>, String> {
    let shown = path.to_string_lossy().escape_debug().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {shown}: {error}"))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("{shown} is too large to be a settings file"));
    }
    let properties = parse(&bytes).map_err(|BadEscape { line }| {
        format!("{shown}:{line}: a \\u escape does not spell a character")
    })?;
    match properties.iter().find(|property| property.key.contains('\0')) {
        Some(Property { line, .. }) => Err(format!("{shown}:{line}: this is not text in UTF-8")),
        None => Ok(properties),
    }
}

#[derive(Debug, PartialEq)]
pub struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A `\u` without four hex digits, or half a surrogate pair, in the entry that starts here.
#[derive(Debug, PartialEq)]
struct BadEscape {
    line: usize,
}

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

fn parse(bytes: &[u8]) -> Result<Vec<Property>, BadEscape> {
    let text = decode(bytes).replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)));
    let mut properties = Vec::new();
    while let Some((line, mut part)) = lines.next() {
        if part.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = String::new();
        while let Some(continued) = strip_continuation(part) {
            entry.push_str(continued);
            part = lines.next().map_or("", |(_, next)| next);
        }
        entry.push_str(part);
        if !entry.is_empty() {
            let (key, value) = split(&entry);
            let (key, value) = unescape(key).zip(unescape(value)).ok_or(BadEscape { line })?;
            properties.push(Property { line, key, value });
        }
    }
    Ok(properties)
}

/// Kafka reads Latin-1, but editors write UTF-8, or UTF-16 behind a byte-order mark.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        },
    }
}

/// The line without its last backslash, if that one is not itself escaped. Unlike in Java,
/// blanks may follow it: nobody can see them, and values are trimmed anyway.
fn strip_continuation(line: &str) -> Option<&str> {
    let line = line.trim_end_matches(BLANKS);
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

/// The key ends at the first unescaped `=`, `:` or blank.
fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c| {
        let ends_key = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    // Escapes are UTF-16 units, and two of them may make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match if c == '\\' { chars.next() } else { None } {
            Some('u') => {
                let digit = |unit: u16, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16);
                units.push((0..4).try_fold(0, digit)?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            escaped => escaped.unwrap_or(c),
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn check(text: impl AsRef<[u8]>, expected: &[(usize, &str, &str)]) {
        let parsed = parse(text.as_ref()).unwrap();
        let parsed: Vec<_> = parsed.iter().map(|p| (p.line, &*p.key, &*p.value)).collect();
        assert_eq!(parsed, expected);
    }

    #[test]
    fn keys_end_at_any_separator() {
        for text in ["a=b:c", "a: b:c", " a \t= b:c", "a b:c", "a\\\n  =b:\\\r\n\tc"] {
            check(text, &[(1, "a", "b:c")]);
        }
        check("a", &[(1, "a", "")]);
        check("a==b", &[(1, "a", "=b")]);
        check(r"a\=\ b=c", &[(1, "a= b", "c")]);
    }

    #[test]
    fn every_line_ending_counts_once() {
        check(
            "# one\r\na=1\r! three\n\nb=2\\\n3\nc=4",
            &[(2, "a", "1"), (5, "b", "23"), (7, "c", "4")],
        );
    }

    #[test]
    fn only_an_unescaped_backslash_outside_a_comment_continues_a_line() {
        check("a=1\\\\\nb=2", &[(1, "a", "1\\"), (2, "b", "2")]);
        check("#a=1\\\nb=2", &[(2, "b", "2")]);
        check("a=1,\\  \n #2", &[(1, "a", "1,#2")]);
        check("a=1\\\n\nb=2\\", &[(1, "a", "1"), (3, "b", "2")]);
    }

    #[test]
    fn escapes_are_javas() {
        check(r"a=\t\n\q\u00e9\ud83d\ude00", &[(1, "a", "\t\nqé😀")]);
        for text in ["\na=\\u12", "\na=\\u+123", "\na=\\ud83d"] {
            assert_eq!(parse(text.as_bytes()), Err(BadEscape { line: 2 }), "{text}");
        }
    }

    #[test]
    fn encodings_read_the_same() {
        let units = || "\u{feff}a=é".encode_utf16();
        for bytes in [
            "a=é".into(),
            "\u{feff}a=é".into(),
            b"a=\xe9".to_vec(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ] {
            check(bytes, &[(1, "a", "é")]);
        }
    }

    proptest! {
        #[test]
        fn what_java_would_write_reads_back(key in "(?s).{1,8}", value in "(?s).{0,8}") {
            let escape = |text: &str| -> String {
                text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect()
            };
            check(format!("{}={}", escape(&key), escape(&value)), &[(1, &key, &value)]);
        }

        #[test]
        fn any_text_gives_entries_in_line_order(text in r"[au0é=: #\\\r\n]{0,40}") {
            let properties = parse(text.as_bytes()).unwrap_or_default();
            prop_assert!(properties.is_sorted_by(|a, b| a.line < b.line));
        }
    }
}
