//! `apply --script`: the changes as a POSIX shell script.

use std::fmt::Write;

use crate::knobs::{Advice, Change, Knob};
use crate::text::{printable, shell_word};
use crate::{Broker, Error, Host};

const START: &str = r#"#!/bin/sh
# The changes that `shardlog tune apply` would make now. They last until a reboot, which may also
# renumber interrupts and disks. This saves nothing for `shardlog tune undo`.

status=0

# put FILE VALUE: writes the value, and reads it back.
put() {
    if [ ! -e "$1" ]; then
        printf 'skipped: %s is not there\n' "$1" >&2
        return
    fi
    printf '%s\n' "$2" >"$1"
    now=$(sed 's/.*\[\(.*\)\].*/\1/' <"$1" | tr '\t' ' ')
    if [ "$now" != "$2" ]; then
        printf 'failed: %s is %s, not %s\n' "$1" "$now" "$2" >&2
        status=1
    fi
}

"#;

/// What [`apply`](super::apply) would do, for a shell to do instead.
pub fn script(host: &Host, broker: &Broker) -> Result<String, Error> {
    let mut script = String::from(START);
    for Knob { name, advice } in super::knobs(host, broker)? {
        let name = printable(&name);
        _ = match advice {
            Advice::Keep { .. } => continue,
            Advice::Skip { reason, .. } => {
                writeln!(script, "# Skipped {name}: {}", printable(&reason))
            }
            Advice::Change(Change { path, now, wanted, .. }) => {
                let located = host.locate(&path).map_err(Error::during("follow", &path))?;
                let file = located.to_str().map(shell_word);
                let file =
                    file.ok_or_else(|| Error::Refused(format!("{located:?} is not UTF-8")))?;
                let (now, wanted) = (printable(&now), shell_word(&wanted));
                writeln!(script, "# {name} was {now}\nput {file} {wanted}")
            }
        };
    }
    Ok(script + "\nexit \"$status\"")
}
