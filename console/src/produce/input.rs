//! Lines of input, and the keys and values in them.

use std::io::{BufRead, BufReader, Read};

use bytes::Bytes;

const BUFFER_BYTES: usize = 512 * 1024;

/// How a line spells a record.
#[derive(clap::Args)]
pub(super) struct Syntax {
    /// Each line has a key, up to the first of these
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// A key or value that is just this stands for none, as in a tombstone
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
}

pub(super) struct Line {
    /// From 1.
    pub(super) number: usize,
    pub(super) key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
}

impl Line {
    /// With about what a record takes beyond its key and value.
    pub(super) fn size_bytes(&self) -> usize {
        16 + self.key.iter().chain(&self.value).map(Bytes::len).sum::<usize>()
    }
}

pub(super) struct Input<R> {
    reader: BufReader<R>,
    syntax: Syntax,
    line_bytes_max: usize,
    lines: usize,
}

impl<R: Read> Input<R> {
    pub(super) fn new(source: R, syntax: Syntax, line_bytes_max: usize) -> Self {
        let reader = BufReader::with_capacity(BUFFER_BYTES, source);
        Self { reader, syntax, line_bytes_max, lines: 0 }
    }

    /// Whether the next line can be had without waiting.
    pub(super) fn has_line(&self) -> bool {
        self.reader.buffer().contains(&b'\n')
    }

    pub(super) fn read_line(&mut self) -> Result<Option<Line>, String> {
        self.lines += 1;
        let (number, mut bytes) = (self.lines, Vec::new());
        let mut limited = self.reader.by_ref().take((self.line_bytes_max + "\r\n".len()) as u64);
        let read = limited.read_until(b'\n', &mut bytes);
        if read.map_err(|error| format!("cannot read line {number}: {error}"))? == 0 {
            return Ok(None);
        }
        if bytes.pop_if(|last| *last == b'\n').is_some() {
            bytes.pop_if(|last| *last == b'\r');
        }
        if bytes.len() > self.line_bytes_max {
            let limit = self.line_bytes_max;
            return Err(format!("line {number} is longer than max.request.size, {limit} bytes"));
        }

        let (mut key, mut value) = (None, Bytes::from(bytes));
        if let Some(separator) = &self.syntax.key_separator {
            let end = (value.windows(separator.len()).position(|it| it == separator.as_bytes()))
                .ok_or_else(|| format!("line {number} has no {separator:?} after a key"))?;
            (key, value) = (Some(value.slice(..end)), value.slice(end + separator.len()..));
        }
        let is_present =
            |it: &Bytes| self.syntax.null_marker.as_ref().is_none_or(|null| it != null);
        Ok(Some(Line {
            number,
            key: key.filter(is_present),
            value: Some(value).filter(is_present),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record as its key and value, or else the error.
    fn read(text: &str) -> Result<Vec<String>, String> {
        let syntax = Syntax { key_separator: Some("=>".into()), null_marker: Some("~".into()) };
        let mut input = Input::new(text.as_bytes(), syntax, 8);
        let lines = std::iter::from_fn(|| input.read_line().transpose());
        lines.map(|line| line.map(|Line { key, value, .. }| format!("{key:?} {value:?}"))).collect()
    }

    #[test]
    fn a_line_ends_in_either_way_or_with_the_input() {
        let expected =
            [r#"Some(b"a") Some(b"b=>cd")"#, r#"Some(b"") None"#, r#"None Some(b"\r.")"#];
        assert_eq!(read("a=>b=>cd\r\n=>~\n~=>\r.").unwrap(), expected);
    }

    #[test]
    fn a_bad_line_is_named() {
        assert_eq!(read("a=>b\n\n").unwrap_err(), r#"line 2 has no "=>" after a key"#);
        for long in ["a=>456789\n", "a=>45678\r9\n", "a=>4567890123"] {
            assert!(read(long).unwrap_err().starts_with("line 1 is longer"), "{long}");
        }
    }
}
