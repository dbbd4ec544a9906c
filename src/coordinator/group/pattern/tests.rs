//! The syntax where RE2/J and the `regex` crate part ways, and the bounds.

use proptest::prelude::*;

use super::*;

#[test]
fn a_pattern_matches_whole_names_as_in_re2j() {
    for (text, matched, unmatched) in [
        ("a|ab", "ab", "abc"),
        ("b", "b", "ab"),
        ("", "", "a"),
        (r"\Qa.b\E+", "a.bb", "axb"),
        (r"a\Q.*", "a.*", "ab"),
        ("a{,2}{", "a{,2}{", "aa{"),
        ("a{01}", "a{01}", "a"),
        ("a{2,3}?", "aaa", "aaaa"),
        ("[[a]", "[", "b"),
        ("[]a-]", "-", "b"),
        ("[a&&b]", "&", "c"),
        ("[+--]", ",", "."),
        (r"[\d-z]", "-", "a"),
        ("[^[:^alpha:]x]", "a", "x"),
        (r"\141\x62\x{63}\0?", "abc", "ab"),
        (r"\<a\>\_", "<a>_", "a_"),
        (r"\pL\p{^Lu}\PN", "Aa-", "AA-"),
        ("(?i)a(?-i:b)c", "AbC", "ABC"),
        ("(a(?i)b|c)d", "Cd", "CD"),
        ("(?i)[^a]", "b", "A"),
        (r"(?P<x>a)\b(?<y>-)\B", "a-", "a"),
        (".", "é", "\n"),
        ("(?sm)a$.^b", "a\nb", "a-b"),
    ] {
        let pattern = Pattern::new(text).unwrap();
        assert!(pattern.matches(matched) && !pattern.matches(unmatched), "{text}");
    }
}

#[test]
fn a_bad_or_oversized_pattern_is_refused_with_its_cause() {
    for (text, cause) in [
        ("(a", "not closed"),
        ("a)|(b", "closes no group, near byte 2"),
        ("[a", "not closed"),
        ("*a", "nothing to repeat"),
        ("a*+", "follows another"),
        ("{+", "follows another"),
        ("[[:]", "no name"),
        ("a{1001}", "at most 1000"),
        ("a{2,1}", "ascend"),
        ("[b-a]", "descends"),
        (r"(a)\1", "escape"),
        (r"a\Z", "escape"),
        ("(?=a)", "looks ahead"),
        ("(?<!a)", "looks behind"),
        ("(?x)a", "unknown flag"),
        ("(?<n>a)(?<n>b)", "same name"),
        (r"\p{Alpha}", "unknown"),
        ("((a{1000}){1000}){1000}", "too large"),
        (&"(".repeat(10_000), "too deeply"),
        (&format!("a{}", "*(?i)".repeat(5000)), "too deeply"),
        (&"a".repeat(TEXT_BYTES_MAX + 1), "longer"),
    ] {
        let error = Pattern::new(text).unwrap_err();
        assert!(error.contains(cause), "{text:.40}: {error}");
    }
}

#[test]
fn a_list_of_a_thousand_names_fits() {
    let names: Vec<_> = (0..1000).map(|number| format!("{number}.orders.europe.retries")).collect();
    let pattern = Pattern::new(&names.join("|").replace('.', r"\.")).unwrap();
    assert!(names.iter().all(|name| pattern.matches(name)));
}

proptest! {
    #[test]
    fn no_text_panics(text in r"[\\()\[\]{}|*+?^$.:,<>aipPQEx01é-]{0,12}", name in ".{0,4}") {
        _ = Pattern::new(&text).map(|pattern| pattern.matches(&name));
    }
}
