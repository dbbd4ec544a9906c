//! Java's login configuration: `Section { a.LoginModule required name="value" ...; };`

use std::collections::BTreeMap;
use std::error::Error;
use std::iter::Peekable;
use std::vec::IntoIter;

use crate::Secret;

/// One login module and its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub module: String,
    pub options: BTreeMap<String, Secret>,
}

/// It quotes nothing, since any word may be a part of a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not in JAAS's syntax: {0} is missing")]
pub struct JaasError(&'static str);

#[derive(PartialEq)]
enum Token {
    Word(String),
    Mark(char),
}

struct Tokens(Peekable<IntoIter<Token>>);

impl Login {
    /// Reads the value of a setting like `sasl.jaas.config`.
    pub fn parse(text: &str) -> Result<Self, JaasError> {
        let mut tokens = Tokens::new(text)?;
        let login = tokens.login()?;
        if tokens.0.peek().is_some() {
            Err(JaasError("the end, after one login"))
        } else {
            Ok(login)
        }
    }

    /// The file that the JVM's options name.
    pub fn file(java_options: &str) -> Option<&str> {
        let mut words = java_options.split_whitespace().rev();
        let path = words.find_map(|it| it.strip_prefix("-Djava.security.auth.login.config="))?;
        let path = path.trim_start_matches('=');
        Some(path.strip_prefix("file:").unwrap_or(path))
    }

    /// The logins of the first of `sections` that that file has, if there is a file.
    pub fn from_file(java_options: &str, sections: &[&str]) -> Result<Vec<Self>, String> {
        let Some(path) = Self::file(java_options) else { return Ok(Vec::new()) };
        let read = || -> Result<_, Box<dyn Error>> {
            let text = std::fs::read_to_string(path)?;
            let found = sections.iter().map(|section| Self::find(&text, section));
            let found = found.collect::<Result<Vec<_>, _>>()?;
            let logins = found.into_iter().find(|it| !it.is_empty()).unwrap_or_default();
            let mut values = logins.iter().flat_map(|login| login.options.values());
            // Java would fill it in. Left as it is, it would be a password that anybody can guess.
            if values.any(|it| it.expose().split_once("${").is_some_and(|it| it.1.contains('}'))) {
                return Err("a value has a ${...}, and those are not filled in".into());
            }
            Ok(logins)
        };
        read().map_err(|problem| format!("the JAAS file {path:?}: {problem}"))
    }

    /// Reads a file's text, and returns the logins of the section with this name.
    fn find(text: &str, section: &str) -> Result<Vec<Self>, JaasError> {
        let (mut tokens, mut logins) = (Tokens::new(text)?, Vec::new());
        while tokens.0.peek().is_some() {
            let name = tokens.word("a section's name")?;
            tokens.mark('{', "a '{'")?;
            while !tokens.take('}') {
                logins.extend(Some(tokens.login()?).filter(|_| name == section));
            }
            tokens.mark(';', "a ';' after a section")?;
        }
        Ok(logins)
    }
}

impl Tokens {
    fn new(text: &str) -> Result<Self, JaasError> {
        const MARKS: [char; 4] = ['{', '}', '=', ';'];
        let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
        while let Some(first) = rest.chars().next() {
            if rest.starts_with("//") {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment.split_once("*/").ok_or(JaasError("the end of a comment"))?.1;
            } else if MARKS.contains(&first) {
                tokens.push(Token::Mark(first));
                rest = &rest[1..];
            } else if first == '"' || first == '\'' {
                let word;
                (word, rest) = unquote(&rest[1..], first).ok_or(JaasError("a closing quote"))?;
                tokens.push(Token::Word(word));
            } else {
                let end = rest.find(|c: char| c.is_whitespace() || MARKS.contains(&c));
                let word;
                (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
                tokens.push(Token::Word(word.into()));
            }
            rest = rest.trim_start();
        }
        Ok(Self(tokens.into_iter().peekable()))
    }

    fn login(&mut self) -> Result<Login, JaasError> {
        let module = self.word("a login module")?;
        self.word("a flag such as 'required'")?;
        let mut options = BTreeMap::new();
        while !self.take(';') {
            let name = self.word("a ';' after the options")?;
            self.mark('=', "an option's '='")?;
            options.insert(name, Secret::new(self.word("an option's value")?));
        }
        Ok(Login { module, options })
    }

    fn word(&mut self, what: &'static str) -> Result<String, JaasError> {
        match self.0.next() {
            Some(Token::Word(word)) => Ok(word),
            _ => Err(JaasError(what)),
        }
    }

    fn mark(&mut self, mark: char, what: &'static str) -> Result<(), JaasError> {
        self.take(mark).then_some(()).ok_or(JaasError(what))
    }

    fn take(&mut self, mark: char) -> bool {
        self.0.next_if_eq(&Token::Mark(mark)).is_some()
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut word, mut chars) = (String::new(), text.chars());
    loop {
        word.push(match chars.next()? {
            c if c == quote => return Some((word, chars.as_str())),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                c => c,
            },
            c => c,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_found_among_others_and_comments() {
        let file = r#"
            // For the brokers.
            KafkaServer { a.Plain required user_x="}"; b.Scram optional; };
            /* Client { not this }; */
            Client {
                a.Digest required username=kafka password="p;=\"\\ /* x";
            };"#;
        let Login { module, options } = Login::find(file, "Client").unwrap().remove(0);
        let values = Vec::from_iter(options.values().map(Secret::expose));
        assert_eq!((&*module, values), ("a.Digest", vec![r#"p;="\ /* x"#, "kafka"]));
        assert_eq!(Login::find(file, "KafkaServer").unwrap().len(), 2);
        assert_eq!(Login::find(file, "Other"), Ok(Vec::new()));
    }

    #[test]
    fn a_mistake_is_named_without_a_word_of_the_text() {
        for text in [
            "",
            "a.B required password=secret",
            "a.B required password=\"secret;",
            "a.B required secret;",
            "a.B required; secret",
            "/* secret",
        ] {
            assert!(!Login::parse(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
