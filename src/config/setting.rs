//! What the table records about one setting, and the words in which its rows are written.

use protocol::Str;

use super::value::{Check, Kind, Value, quoted};

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub check: Check,
    pub effect: Effect,
    /// What it does; or why it has no effect, or is refused.
    pub help: &'static str,
    /// Whether Kafka lets this broker setting change without a restart.
    pub dynamic: bool,
    /// Whether a listener may have a value of its own.
    pub per_listener: bool,
    /// Whether DescribeConfigs shows it even when nobody has set it.
    pub listed: bool,
    /// The broker settings that give this topic or group setting its default, strongest first.
    pub inherits: &'static [&'static str],
    /// What a value is multiplied by when it is inherited: from hours to milliseconds, say.
    pub scale: i64,
}

/// What comes of giving a setting a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Honoured,
    /// Accepted with a notice.
    Ignored,
    /// Refused, unless the value is the default.
    Refused,
}

/// Settings that share an effect and a heading on the reference page.
pub(super) struct Section {
    #[cfg_attr(
        not(test),
        expect(dead_code, reason = "only the reference page, which a test makes, shows it")
    )]
    pub title: &'static str,
    pub effect: Effect,
    /// The help of each row that has none of its own.
    pub help: &'static str,
    pub rows: &'static [Setting],
}

impl Section {
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        self.rows.iter().map(|row| Setting {
            effect: self.effect,
            help: if row.help.is_empty() { self.help } else { row.help },
            ..*row
        })
    }
}

impl Setting {
    /// The value that `text` stands for, or why it is not a valid one.
    pub fn parse<'a>(&self, text: &'a str) -> Result<Value<'a>, String> {
        let value = self.kind.parse(text);
        let value = value.ok_or_else(|| format!("{} is not {}", quoted(text), self.kind))?;
        if !self.check.allows(&value) {
            return Err(format!("{} is not valid: it must be {}", quoted(text), self.check));
        }
        Ok(value)
    }

    /// Whether `text` is valid, and asks for nothing that the broker cannot do.
    pub fn admit(&self, text: &str) -> Result<(), String> {
        let value = self.parse(text)?;
        if self.effect == Effect::Refused && !value.is_empty() && value != self.default_value() {
            return Err(format!("cannot be used: {}", self.help));
        }
        Ok(())
    }

    pub fn default_value(&self) -> Value<'static> {
        self.default.and_then(|text| self.kind.parse(text)).unwrap_or(Value::Null)
    }

    pub fn documentation(&self) -> Str {
        match self.effect {
            Effect::Honoured => Str::new_static(self.help),
            Effect::Ignored => format!("No effect: {}.", self.help).into(),
            Effect::Refused => format!("Refused unless left at its default: {}.", self.help).into(),
        }
    }

    const fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            default: None,
            check: Check::Any,
            effect: Effect::Honoured,
            help: "",
            dynamic: false,
            per_listener: false,
            listed: true,
            inherits: &[],
            scale: 1,
        }
    }

    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn check(self, check: Check) -> Self {
        Self { check, ..self }
    }

    pub const fn at_least(self, min: i64) -> Self {
        self.check(Check::AtLeast(min))
    }

    pub const fn between(self, min: i64, max: i64) -> Self {
        self.check(Check::Between(min, max))
    }

    pub const fn one_of(self, words: &'static [&'static str]) -> Self {
        self.check(Check::OneOf(words))
    }

    pub const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    pub const fn dynamic(self) -> Self {
        Self { dynamic: true, ..self }
    }

    pub const fn per_listener(self) -> Self {
        Self { per_listener: true, ..self }
    }

    pub const fn unlisted(self) -> Self {
        Self { listed: false, ..self }
    }

    pub const fn inherits(self, inherits: &'static [&'static str]) -> Self {
        Self { inherits, ..self }
    }

    pub const fn scale(self, scale: i64) -> Self {
        Self { scale, ..self }
    }
}

macro_rules! row_starters {
    ($($function:ident => $kind:ident,)*) => {$(
        pub(super) const fn $function(name: &'static str) -> Setting {
            Setting::new(name, Kind::$kind)
        }
    )*};
}

row_starters! {
    boolean => Boolean,
    string => String,
    int => Int,
    short => Short,
    long => Long,
    double => Double,
    list => List,
    class => Class,
    password => Password,
}
