//! Sets of characters, and the names that some of them have.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

/// The characters from each first of a pair to its second.
pub(super) fn of_pairs(pairs: &str) -> ClassUnicode {
    let pairs = pairs.as_bytes().chunks_exact(2);
    ClassUnicode::new(pairs.map(|pair| ClassUnicodeRange::new(pair[0].into(), pair[1].into())))
}

/// Adds the other case of each ASCII letter.
pub(super) fn fold_case(class: &mut ClassUnicode) {
    let mut letters = of_pairs("AZaz");
    letters.intersect(class);
    let flip = |letter: char| char::from(letter as u8 ^ 0x20);
    let flipped = letters.iter().map(|it| ClassUnicodeRange::new(flip(it.start()), flip(it.end())));
    class.union(&ClassUnicode::new(flipped));
}

/// As in `\d`.
pub(super) fn perl(letter: char) -> Option<ClassUnicode> {
    match letter {
        'd' => posix("digit"),
        's' => Some(of_pairs("\t\n\x0c\r  ")),
        'w' => posix("word"),
        _ => None,
    }
}

/// As in `[[:digit:]]`.
pub(super) fn posix(name: &str) -> Option<ClassUnicode> {
    Some(of_pairs(match name {
        "alnum" => "09AZaz",
        "alpha" => "AZaz",
        "ascii" => "\0\x7f",
        "blank" => "\t\t  ",
        "cntrl" => "\0\x1f\x7f\x7f",
        "digit" => "09",
        "graph" => "!~",
        "lower" => "az",
        "print" => " ~",
        "punct" => "!/:@[`{~",
        "space" => "\t\r  ",
        "upper" => "AZ",
        "word" => "09AZ__az",
        "xdigit" => "09AFaf",
        _ => return None,
    }))
}

/// As in `\p{Nd}`: the ASCII members of a category, or of a script that has any.
pub(super) fn unicode(name: &str) -> Option<ClassUnicode> {
    Some(of_pairs(match name {
        "Any" => return Some(ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)])),
        "Common" => "\0@[`{\x7f",
        "C" | "Cc" => "\0\x1f\x7f\x7f",
        "L" | "Latin" => "AZaz",
        "Ll" => "az",
        "Lu" => "AZ",
        "N" | "Nd" => "09",
        "P" => "!#%*,/:;?@[]__{{}}",
        "Pc" => "__",
        "Pd" => "--",
        "Pe" => "))]]}}",
        "Po" => "!#%'**,,./:;?@\\\\",
        "Ps" => "(([[{{",
        "S" => "$$++<>^^``||~~",
        "Sc" => "$$",
        "Sk" => "^^``",
        "Sm" => "++<>||~~",
        "Z" | "Zs" => "  ",
        "Cf" | "Co" | "Cs" | "Lm" | "Lo" | "Lt" | "M" | "Mc" | "Me" | "Mn" | "Nl" | "No" | "Pf"
        | "Pi" | "So" | "Zl" | "Zp" => "",
        _ => return None,
    }))
}
