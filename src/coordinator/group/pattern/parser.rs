//! Reads RE2/J's syntax. Only whether a name matches is asked, so greed and captures are dropped.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Dot, Hir, Look, Repetition};

use super::class;

/// Parsing and compiling both recurse, on a shard's stack.
const DEPTH_MAX: usize = 50;
const REPEAT_MAX: u32 = 1000;

type Parsed<T> = Result<T, &'static str>;

pub(super) fn parse(text: &str) -> Result<Hir, String> {
    let mut parser = Parser { rest: text, flags: Flags::default(), names: BTreeSet::new() };
    let parsed = parser.alternation(0).and_then(|(hir, _)| match parser.eat(")") {
        true => Err("a ) closes no group"),
        false => Ok(hir),
    });
    parsed.map_err(|problem| format!("{problem}, near byte {}", text.len() - parser.rest.len()))
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    /// Of the groups so far.
    names: BTreeSet<&'a str>,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    folds_case: bool,
    is_multiline: bool,
    dot_takes_newline: bool,
}

impl<'a> Parser<'a> {
    /// Reads up to a `)` or the end. Returns the greatest depth that it reached too.
    fn alternation(&mut self, depth: usize) -> Parsed<(Hir, usize)> {
        let (mut branches, mut deepest) = (Vec::new(), depth);
        loop {
            let (branch, reached) = self.sequence(depth)?;
            branches.push(branch);
            deepest = deepest.max(reached);
            if !self.eat("|") {
                return Ok((Hir::alternation(branches), deepest));
            }
        }
    }

    fn sequence(&mut self, depth: usize) -> Parsed<(Hir, usize)> {
        let mut items = Vec::new();
        let mut follows_repetition = false;
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            // RE2/J counts a brace as a repetition even where it is an ordinary character.
            let is_brace = self.rest.starts_with('{');
            let repetition = self.repetition()?;
            if let Some((min, max)) = repetition {
                let (sub, reached) = items.pop().ok_or("there is nothing to repeat")?;
                if follows_repetition {
                    return Err("a repetition follows another");
                }
                let repetition = Repetition { min, max, greedy: true, sub: Box::new(sub) };
                items.push((Hir::repetition(repetition), deeper(reached)?));
            } else if self.eat("(") {
                items.extend(self.group(deeper(depth)?)?);
            } else if self.eat("\\Q") {
                let quoted = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                items.extend(quoted.chars().map(|c| (self.literal(c), depth)));
            } else {
                items.push((self.atom()?, depth));
            }
            follows_repetition = is_brace || repetition.is_some();
        }
        let deepest = items.iter().map(|&(_, reached)| reached).max().unwrap_or(depth);
        Ok((Hir::concat(items.into_iter().map(|(hir, _)| hir).collect()), deepest))
    }

    fn repetition(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        let (min, max) = match () {
            () if self.eat("*") => (0, None),
            () if self.eat("+") => (1, None),
            () if self.eat("?") => (0, Some(1)),
            () => match self.counts() {
                Some(counts) => counts,
                None => return Ok(None),
            },
        };
        if !(min..=REPEAT_MAX).contains(&max.unwrap_or(min)) {
            return Err("the counts of a repetition must ascend, and be at most 1000");
        }
        self.eat("?");
        Ok(Some((min, max)))
    }

    /// `{n}`, `{n,}` or `{n,m}`. Any other brace is an ordinary character.
    fn counts(&mut self) -> Option<(u32, Option<u32>)> {
        fn number(text: &str) -> Option<(u32, &str)> {
            let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &text[..text.len() - rest.len()];
            let is_plain = digits == "0" || !(digits.is_empty() || digits.starts_with('0'));
            is_plain.then(|| (digits.parse().unwrap_or(u32::MAX), rest))
        }
        let (min, rest) = number(self.rest.strip_prefix('{')?)?;
        let (max, rest) = match rest.strip_prefix(',') {
            None => (Some(min), rest),
            Some(rest) => number(rest).map_or((None, rest), |(max, rest)| (Some(max), rest)),
        };
        self.rest = rest.strip_prefix('}')?;
        Some((min, max))
    }

    /// After the `(`. One that only sets flags, for the rest of the group around it, is `None`.
    fn group(&mut self, depth: usize) -> Parsed<Option<(Hir, usize)>> {
        let outer = self.flags;
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
            let name = self.until(">").filter(|name| !name.is_empty() && name.bytes().all(is_word));
            if !self.names.insert(name.ok_or("a group's name is not valid, or it looks behind")?) {
                return Err("two groups have the same name");
            }
        } else if self.eat("?") && self.set_flags()? == ')' {
            return Ok(None);
        }
        let inner = self.alternation(depth)?;
        self.flags = outer;
        if self.eat(")") { Ok(Some(inner)) } else { Err("a group is not closed") }
    }

    /// Returns the `:` or `)` that ends them.
    fn set_flags(&mut self) -> Parsed<char> {
        let (mut is_on, mut needs_flag) = (true, false);
        loop {
            let next = self.next();
            match next {
                Some('i') => self.flags.folds_case = is_on,
                Some('m') => self.flags.is_multiline = is_on,
                Some('s') => self.flags.dot_takes_newline = is_on,
                Some('U') => {}
                Some('-') if is_on => is_on = false,
                Some(end @ (':' | ')')) if !needs_flag => return Ok(end),
                _ => return Err("a group has an unknown flag, or it looks ahead"),
            }
            needs_flag = next == Some('-');
        }
    }

    fn atom(&mut self) -> Parsed<Hir> {
        let Flags { is_multiline, dot_takes_newline, .. } = self.flags;
        let looks = [
            ("^", if is_multiline { Look::StartLF } else { Look::Start }),
            ("$", if is_multiline { Look::EndLF } else { Look::End }),
            ("\\A", Look::Start),
            ("\\z", Look::End),
            ("\\b", Look::WordAscii),
            ("\\B", Look::WordAsciiNegate),
        ];
        Ok(if let Some((_, look)) = looks.into_iter().find(|(token, _)| self.eat(token)) {
            Hir::look(look)
        } else if self.eat(".") {
            Hir::dot(if dot_takes_newline { Dot::AnyChar } else { Dot::AnyCharExceptLF })
        } else if self.eat("[") {
            Hir::class(Class::Unicode(self.brackets()?))
        } else if let Some(class) = self.escaped_class()? {
            Hir::class(Class::Unicode(class))
        } else {
            let c = self.character()?;
            self.literal(c)
        })
    }

    /// After the `[`.
    fn brackets(&mut self) -> Parsed<ClassUnicode> {
        let is_negated = self.eat("^");
        let (mut ranges, mut is_first) = (Vec::new(), true);
        while std::mem::take(&mut is_first) || !self.eat("]") {
            if self.rest.is_empty() {
                return Err("a [ is not closed");
            }
            if let Some(class) =
                self.posix_class()?.map_or_else(|| self.escaped_class(), |it| Ok(Some(it)))?
            {
                ranges.extend(class.iter());
                continue;
            }
            let first = self.character()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { self.character()? } else { first };
            if last < first {
                return Err("a range of characters descends");
            }
            ranges.push(ClassUnicodeRange::new(first, last));
        }
        Ok(self.finish(ClassUnicode::new(ranges), is_negated))
    }

    fn posix_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        // No name is long, and searching on from every `[:` would take quadratic time.
        const NAME_CHARS_MAX: usize = 64;
        let Some(rest) = self.rest.strip_prefix("[:") else { return Ok(None) };
        if rest.starts_with(']') {
            return Err("a class has no name");
        }
        let mut starts = rest.char_indices().take(NAME_CHARS_MAX).map(|(start, _)| start);
        let Some(end) = starts.find(|&end| rest[end..].starts_with(":]")) else { return Ok(None) };
        self.rest = &rest[end + 2..];
        let (name, is_negated) = without_caret(&rest[..end]);
        let class = class::posix(name).ok_or("a class's name is unknown")?;
        Ok(Some(self.finish(class, is_negated)))
    }

    fn escaped_class(&mut self) -> Parsed<Option<ClassUnicode>> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(None) };
        let perl = class::perl(letter.to_ascii_lowercase().into());
        if perl.is_none() && !letter.eq_ignore_ascii_case(&b'p') {
            return Ok(None);
        }
        self.rest = &self.rest[2..];
        let is_negated = letter.is_ascii_uppercase();
        if let Some(class) = perl {
            return Ok(Some(self.finish(class, is_negated)));
        }
        let name = if self.eat("{") { self.until("}") } else { self.take(1) };
        let (name, has_caret) = without_caret(name.unwrap_or_default());
        let class = class::unicode(name).ok_or("a \\p class is unknown, or is not of ASCII")?;
        Ok(Some(self.finish(class, is_negated != has_caret)))
    }

    /// One character, plain or escaped.
    fn character(&mut self) -> Parsed<char> {
        const BAD: &str = "an escape is not valid";
        if !self.eat("\\") {
            return self.next().ok_or("a [ is not closed");
        }
        let code = |digits: Option<&str>, radix| {
            let digits = digits.filter(|digits| !digits.starts_with('+'))?;
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        };
        // A lone digit from 1 up would refer to a group.
        let octal = self.rest.bytes().take(3).take_while(|it| (b'0'..=b'7').contains(it)).count();
        if octal > 1 || self.rest.starts_with('0') {
            return code(self.take(octal), 8).ok_or(BAD);
        }
        Ok(match self.next().ok_or(BAD)? {
            'x' if self.eat("{") => code(self.until("}"), 16).ok_or(BAD)?,
            'x' => code(self.take(2), 16).ok_or(BAD)?,
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            c if c.is_ascii_alphanumeric() => return Err(BAD),
            c => c,
        })
    }

    fn literal(&self, c: char) -> Hir {
        let class = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
        Hir::class(Class::Unicode(self.finish(class, false)))
    }

    fn finish(&self, mut class: ClassUnicode, is_negated: bool) -> ClassUnicode {
        if self.flags.folds_case {
            class::fold_case(&mut class);
        }
        if is_negated {
            class.negate();
        }
        class
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn take(&mut self, size_bytes: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(size_bytes)?;
        Some(taken)
    }

    /// Takes `end` too, and returns what came before it.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }
}

fn deeper(depth: usize) -> Parsed<usize> {
    if depth < DEPTH_MAX { Ok(depth + 1) } else { Err("it is nested too deeply") }
}

fn without_caret(name: &str) -> (&str, bool) {
    name.strip_prefix('^').map_or((name, false), |name| (name, true))
}
