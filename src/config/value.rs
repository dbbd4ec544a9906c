//! The types of settings: how text becomes a value, which values are valid, and how they print.

use std::collections::BTreeSet;
use std::fmt;

/// The longest string that the protocol can carry back to a client.
pub(super) const TEXT_BYTES_MAX: usize = i16::MAX as usize;

/// A parsed setting. It prints as Kafka prints it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(&'a str),
    List(Vec<&'a str>),
}

// The table fixes each setting's type, so asking for another is a bug and never bad input.
impl<'a> Value<'a> {
    pub fn boolean(&self) -> bool {
        let Self::Boolean(flag) = self else { unreachable!("{self:?} is no boolean") };
        *flag
    }

    pub fn double(&self) -> f64 {
        let Self::Double(number) = self else { unreachable!("{self:?} is no double") };
        *number
    }

    /// The number, as a type that the setting's bounds make it fit.
    pub fn integer<T: TryFrom<i64>>(&self) -> T {
        self.integer_if_fits().unwrap_or_else(|| unreachable!("{self:?} is out of bounds"))
    }

    /// `None` for an unset value, and for a negative one if `T` is unsigned.
    pub fn integer_if_fits<T: TryFrom<i64>>(&self) -> Option<T> {
        match self {
            Self::Integer(number) => T::try_from(*number).ok(),
            _ => None,
        }
    }

    /// `None` for an unset or empty value.
    pub fn text(&self) -> Option<&'a str> {
        match self {
            Self::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// Empty for an unset value.
    pub fn list(self) -> Vec<&'a str> {
        match self {
            Self::List(items) => items,
            _ => Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Null | Self::Text("")) || *self == Self::List(Vec::new())
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Boolean(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Double(number) if *number == 0.0 || (1e-3..1e7).contains(&number.abs()) => {
                write!(f, "{number:?}")
            }
            Self::Double(number) => match format!("{number:E}") {
                text if text.contains('.') => f.write_str(&text),
                text => f.write_str(&text.replace('E', ".0E")),
            },
            Self::Text(text) => f.write_str(text),
            Self::List(items) => f.write_str(&items.join(",")),
        }
    }
}

/// A setting's type, numbered as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

impl Kind {
    pub(super) fn parse(self, text: &str) -> Option<Value<'_>> {
        if text.len() > TEXT_BYTES_MAX && self != Self::Password {
            return None;
        }
        let text = text.trim();
        Some(match self {
            Self::Boolean => Value::Boolean(text.to_ascii_lowercase().parse().ok()?),
            Self::Short => Value::Integer(text.parse::<i16>().ok()?.into()),
            Self::Int => Value::Integer(text.parse::<i32>().ok()?.into()),
            Self::Long => Value::Integer(text.parse().ok()?),
            Self::Double => {
                let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
                Value::Double(digits.parse().ok().filter(|number: &f64| number.is_finite())?)
            }
            Self::String | Self::Class | Self::Password => Value::Text(text),
            Self::List if text.is_empty() => Value::List(Vec::new()),
            Self::List => {
                let mut seen = BTreeSet::new();
                let items = text.split(',').map(str::trim).filter(|item| seen.insert(*item));
                let items: Vec<_> = items.collect();
                (!seen.contains("")).then_some(Value::List(items))?
            }
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "true or false",
            Self::Short => "a 16-bit whole number",
            Self::Int => "a 32-bit whole number",
            Self::Long => "a 64-bit whole number",
            Self::Double => "a number",
            Self::List => "a comma-separated list without empty items",
            Self::String | Self::Class | Self::Password => "text of under 32 KiB",
        })
    }
}

/// Which values of its type a setting takes. Of a list, each item is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    Any,
    AtLeast(i64),
    Between(i64, i64),
    MinusOneOrBetween(i64, i64),
    NotZero,
    /// From 0 to the given number.
    Fraction(f64),
    /// For a number that need not be whole.
    Positive,
    NotEmpty,
    NoWildcard,
    OneOf(&'static [&'static str]),
    OneOfAnyCase(&'static [&'static str]),
    ThrottledReplicas,
}

impl Check {
    pub fn allows(self, value: &Value) -> bool {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        match (self, value) {
            (Self::Any, _) => true,
            (Self::AtLeast(min), Value::Integer(number)) => *number >= min,
            (Self::Between(min, max), Value::Integer(number)) => (min..=max).contains(number),
            (Self::MinusOneOrBetween(min, max), Value::Integer(number)) => {
                *number == -1 || (min..=max).contains(number)
            }
            (Self::NotZero, Value::Integer(number)) => *number != 0,
            (Self::Fraction(max), Value::Double(number)) => (0.0..=max).contains(number),
            (Self::Positive, Value::Double(number)) => *number > 0.0,
            (Self::NotEmpty, value) => !value.is_empty(),
            (Self::NoWildcard, Value::Text(text)) => *text != "*",
            (Self::OneOf(words), Value::Text(text)) => words.contains(text),
            (Self::OneOfAnyCase(words), Value::Text(text)) => {
                words.iter().any(|word| word.eq_ignore_ascii_case(text))
            }
            (Self::ThrottledReplicas, Value::List(items)) if items[..] == ["*"] => true,
            (Self::ThrottledReplicas, Value::Text(text)) => text
                .split_once(':')
                .is_some_and(|(partition, broker)| is_digits(partition) && is_digits(broker)),
            (_, Value::List(items)) => items.iter().all(|item| self.allows(&Value::Text(item))),
            _ => false,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => Ok(()),
            Self::AtLeast(min) => write!(f, "at least {min}"),
            Self::Between(min, max) => write!(f, "from {min} to {max}"),
            Self::MinusOneOrBetween(min, max) => write!(f, "-1, or from {min} to {max}"),
            Self::Positive => f.write_str("above 0"),
            Self::NotZero => f.write_str("other than 0"),
            Self::Fraction(max) => write!(f, "from 0 to {max}"),
            Self::NoWildcard => f.write_str("other than *"),
            Self::NotEmpty => f.write_str("not empty"),
            Self::OneOf(words) | Self::OneOfAnyCase(words) => {
                write!(f, "among {}", words.join(", "))
            }
            Self::ThrottledReplicas => f.write_str("* or a list of partition:broker pairs"),
        }
    }
}

/// Text that a user chose, fit for a one-line message: quoted, escaped and short.
///
/// It ends at the first `=`, because a stray backslash joins the next line of a file to a
/// value, and that line may set a password.
pub(crate) fn quoted(text: &str) -> String {
    const CHARS_MAX: usize = 255;
    let shown: String = text.chars().take(CHARS_MAX).take_while(|&c| c != '=').collect();
    let ellipsis = if shown.len() < text.len() { "..." } else { "" };
    format!("'{}{ellipsis}'", shown.escape_debug())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_print_as_kafka_prints_them() {
        for (kind, text, printed) in [
            (Kind::Long, " +05", Some("5")),
            (Kind::Long, "1.0", None),
            (Kind::Long, "", None),
            (Kind::Int, "2147483648", None),
            (Kind::Short, "32768", None),
            (Kind::Boolean, "TRUE ", Some("true")),
            (Kind::Boolean, "yes", None),
            (Kind::Double, "1", Some("1.0")),
            (Kind::Double, "0.5f", Some("0.5")),
            (Kind::Double, "1e-4", Some("1.0E-4")),
            (Kind::Double, "12500000", Some("1.25E7")),
            (Kind::Double, "NaN", None),
            (Kind::List, " compact , delete,compact", Some("compact,delete")),
            (Kind::List, " ", Some("")),
            (Kind::List, "delete,", None),
            (Kind::String, &"x".repeat(TEXT_BYTES_MAX + 1), None),
        ] {
            let value = kind.parse(text).map(|value| value.to_string());
            assert_eq!(value.as_deref(), printed, "{kind:?} {}", quoted(text));
        }
    }

    #[test]
    fn quoted_text_is_one_short_line() {
        assert_eq!(quoted("a\nb"), r"'a\nb'");
        assert_eq!(quoted("3 ssl.key.password=secret"), "'3 ssl.key.password...'");
        assert_eq!(quoted(&"x".repeat(1000)).len(), 260);
    }
}
