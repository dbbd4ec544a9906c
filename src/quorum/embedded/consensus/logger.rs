//! Passes the `raft` crate's log on to ours, for debugging: it tells of every vote.

use std::fmt::{self, Write};

use slog::KV;

pub(super) fn logger() -> slog::Logger {
    slog::Logger::root(Bridge, slog::o!())
}

struct Bridge;

impl slog::Drain for Bridge {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &slog::Record<'_>, _: &slog::OwnedKVList) -> Result<(), slog::Never> {
        if record.level().is_at_least(slog::Level::Info) {
            tracing::debug!("{}{}", record.msg(), Fields::of(record));
        } else {
            tracing::trace!("{}{}", record.msg(), Fields::of(record));
        }
        Ok(())
    }
}

struct Fields(String);

impl Fields {
    fn of(record: &slog::Record<'_>) -> String {
        let mut fields = Self(String::new());
        record.kv().serialize(record, &mut fields).ok();
        fields.0
    }
}

impl slog::Serializer for Fields {
    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments<'_>) -> slog::Result {
        Ok(write!(self.0, ", {key}: {value}")?)
    }
}
