//! docs/limits.md gives each setting's default as docs/settings.md does, which comes from the code.

const LIMITS: &str = include_str!("../../../docs/limits.md");
const SETTINGS: &str = include_str!("../../../docs/settings.md");

fn rows(page: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = page.lines().filter_map(|line| line.strip_prefix("| ")?.strip_suffix(" |"));
    lines.map(|line| line.split('|').map(str::trim).collect())
}

/// In bytes or milliseconds, if it has a unit.
fn value(text: &str) -> u64 {
    let (number, unit) = text.split_once(' ').unwrap_or((text, ""));
    let factor = match unit {
        _ if text == "none" => return i32::MAX as u64,
        "" | "bytes" | "characters" => 1,
        "KiB" => 1 << 10,
        "MiB" => 1 << 20,
        "s" => 1000,
        "minutes" => 60_000,
        _ => panic!("{text:?} has an unknown unit"),
    };
    factor * number.replace(',', "").parse::<u64>().unwrap_or_else(|_| panic!("{text:?}"))
}

#[test]
fn the_page_of_limits_has_the_real_defaults() {
    let mut count = 0;
    for row in rows(LIMITS) {
        let [_, stated, setting, _] = row[..] else { continue };
        if setting.starts_with('`') && setting.ends_with('`') {
            let default = rows(SETTINGS).find(|it| it[0] == setting).expect(setting)[2];
            assert_eq!(value(stated), value(default.trim_matches('`')), "{setting}");
            count += 1;
        }
    }
    assert!(count > 20, "only {count} rows have been checked");
}
