//! The syntax of properties files alone, which is far quicker to try than the settings in them.

use super::Scratch;

pub(super) fn run(input: &[u8]) {
    if let Ok(entries) = client::properties::read(&Scratch::new().file(input)) {
        assert!(entries.is_sorted_by(|one, next| one.line < next.line));
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let text = "# note\r\na=b\\\n  c\n!x\rk\\ y : \\ud83e\\udd80\\t\u{e9}\n";
    let utf_16 = "\u{feff}a=b".encode_utf16().flat_map(u16::to_le_bytes);
    vec![text.into(), ["\u{feff}", text].concat().into(), utf_16.collect(), b"a=\xe9".into()]
}
