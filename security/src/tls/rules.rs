//! `ssl.principal.mapping.rules`: from a certificate's subject to a principal.

use regex_lite::{Captures, Regex};
use rustls::pki_types::CertificateDer;

use super::SettingError;
use super::certificate::Certificate;
use crate::Principal;

/// The first rule that matches the whole subject decides.
#[derive(Debug)]
pub struct PrincipalRules(Vec<Rule>);

#[derive(Debug)]
enum Rule {
    /// The subject as it is.
    Default,
    Rewrite {
        whole: Regex,
        pattern: Regex,
        replacement: String,
        case: fn(&str) -> String,
    },
}

impl PrincipalRules {
    /// Each rule is `DEFAULT` or `RULE:pattern/replacement/`, and then perhaps `L` or `U`.
    pub fn parse(mut text: &str) -> Result<Self, SettingError> {
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if text.is_empty() {
                return Ok(Self(rules));
            }
            let rule = Rule::parse(&mut text).map_err(|problem| {
                let problem = format!("rule {} {problem}", rules.len() + 1);
                SettingError::new("ssl.principal.mapping.rules", problem)
            })?;
            rules.push(rule);
        }
    }

    /// The error says why there is none.
    pub fn principal(&self, certificate: &CertificateDer) -> Result<Principal, String> {
        let subject = Certificate::parse(certificate).map_err(|error| error.to_string())?.subject();
        let name = self.name(&subject);
        let unmatched = || format!("none of ssl.principal.mapping.rules matches {subject:?}");
        name.as_deref().map(Principal::user).ok_or_else(unmatched)
    }

    fn name(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.into()),
            Rule::Rewrite { whole, pattern, replacement, case } => {
                whole.is_match(subject).then(|| case(&replace_all(pattern, subject, replacement)))
            }
        })
    }
}

impl Rule {
    /// Takes one rule off the front of `text`.
    fn parse(text: &mut &str) -> Result<Self, String> {
        let malformed = || "is neither DEFAULT nor RULE:pattern/replacement/[L|U]".to_owned();
        let parts = match text.strip_prefix("RULE:") {
            Some(rest) => {
                let (pattern, rest) = split_at_slash(rest).ok_or_else(malformed)?;
                let replacement;
                (replacement, *text) = split_at_slash(rest).ok_or_else(malformed)?;
                Some((pattern, replacement))
            }
            None => None,
        };
        let last;
        (last, *text) = text.split_once(',').unwrap_or((text, ""));
        let ((pattern, replacement), case): (_, fn(&str) -> String) = match (parts, last.trim_end())
        {
            (None, "DEFAULT") => return Ok(Self::Default),
            (Some(parts), "") => (parts, str::to_owned),
            (Some(parts), "L") => (parts, str::to_lowercase),
            (Some(parts), "U") => (parts, str::to_uppercase),
            _ => return Err(malformed()),
        };
        let compile = |pattern: &str| {
            Regex::new(pattern)
                .map_err(|error| format!("has a pattern that cannot be used: {error}"))
        };
        let (pattern, whole) = (compile(pattern)?, compile(&format!(r"\A(?:{pattern})\z"))?);
        Ok(Self::Rewrite { whole, pattern, replacement: replacement.into(), case })
    }
}

/// Splits at the first slash that no backslash escapes.
fn split_at_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let is_end = c == '/' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    })
}

/// As in Java, an empty match right after another counts too.
fn replace_all(pattern: &Regex, subject: &str, replacement: &str) -> String {
    let (mut result, mut copied, mut from) = (String::new(), 0, Some(0));
    while let Some(groups) = from.and_then(|from| pattern.captures_at(subject, from)) {
        let Some(found) = groups.get(0) else { break };
        result.push_str(&subject[copied..found.start()]);
        expand(replacement, &groups, &mut result);
        copied = found.end();
        from = match found.is_empty() {
            true => subject[copied..].chars().next().map(|c| copied + c.len_utf8()),
            false => Some(copied),
        };
    }
    result + &subject[copied..]
}

fn expand(replacement: &str, groups: &Captures, result: &mut String) {
    let mut rest = replacement.chars();
    while let Some(c) = rest.next() {
        match (c, reference(rest.as_str(), groups)) {
            ('\\', _) => result.extend(rest.next()),
            ('$', Some((group, after))) => {
                result.push_str(group);
                rest = after.chars();
            }
            _ => result.push(c),
        }
    }
}

/// The group that `text` begins by naming, and what follows. A number takes as many digits as still
/// name a group.
fn reference<'a>(text: &'a str, groups: &Captures<'a>) -> Option<(&'a str, &'a str)> {
    let (group, after) = match text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        Some((name, after)) => (groups.name(name), after),
        None => {
            let digits = text.bytes().take_while(u8::is_ascii_digit).count();
            let number = |len| text[..len].parse().ok().filter(|&number| number < groups.len());
            let (len, number) = (1..=digits).rev().find_map(|len| Some((len, number(len)?)))?;
            (groups.get(number), &text[len..])
        }
    };
    Some((group.map_or("", |group| group.as_str()), after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_decides() {
        const RULES: &str = r"RULE:^CN=(.*?),OU=Services.*$/$1/L, ,
            RULE:CN=(\w+),OU=(\w+)/$1@$2/U,RULE:^CN=(?<own>a\/b)$/${own}\/\$1/";
        for (rules, subject, name) in [
            (RULES, "CN=Orders,OU=Services,O=x", Some("orders")),
            (RULES, "CN=ann,OU=ops", Some("ANN@OPS")),
            (RULES, "CN=ann,OU=ops,O=x", None),
            (RULES, "CN=a/b", Some("a/b/$1")),
            ("RULE:^O=.*$/x/,DEFAULT", "CN=ann", Some("CN=ann")),
            ("RULE:^CN=(.*)$/$12-$2/", "CN=ann", Some("ann2-$2")),
            ("RULE:(.*)/$1x/", "CN=ann", Some("CN=annxx")),
            ("", "CN=ann", None),
        ] {
            let rules = PrincipalRules::parse(rules).unwrap();
            assert_eq!(rules.name(subject).as_deref(), name, "{subject}");
        }
    }

    #[test]
    fn a_bad_rule_is_refused_by_its_number() {
        for rule in
            ["default", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:(?=a)/b/", "RULE:a)(b/c/"]
        {
            let error = PrincipalRules::parse(&format!("DEFAULT,{rule}")).unwrap_err();
            assert!(error.problem.starts_with("rule 2 "), "{rule}: {error}");
        }
    }
}
