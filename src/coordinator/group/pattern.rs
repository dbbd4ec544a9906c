//! Regular expressions in the syntax of RE2/J, which is what Kafka's clients are promised.
//!
//! The `regex` crate reads some of that syntax differently and refuses some, so it is parsed here
//! and only matched there. Case folding and `\p` classes know ASCII alone, as topic names do.

mod class;
mod parser;
#[cfg(test)]
mod tests;

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::{Anchored, Input};
use regex_syntax::hir::{Hir, Look};

/// These bound the memory of a pattern, and with it the time to compile and to match.
const TEXT_BYTES_MAX: usize = 32 << 10;
const AUTOMATON_BYTES_MAX: usize = 2 << 20;
const CACHE_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Pattern(Regex);

impl Pattern {
    /// The error says what is wrong, and does not repeat the pattern.
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(format!("it is longer than {TEXT_BYTES_MAX} bytes"));
        }
        let whole = vec![Hir::look(Look::Start), parser::parse(text)?, Hir::look(Look::End)];
        let config = Regex::config()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(AUTOMATON_BYTES_MAX))
            .hybrid_cache_capacity(CACHE_BYTES_MAX)
            .pool_capacity(1);
        let regex = Regex::builder().configure(config).build_from_hir(&Hir::concat(whole));
        regex.map(Self).map_err(|_| "it is too large once its repetitions are written out".into())
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.memory_usage()
    }

    /// Whether the whole name matches.
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.is_match(Input::new(name).anchored(Anchored::Yes))
    }
}
