//! `config.providers`: filling in `${provider:path:key}` from files, directories and the environment.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use client::properties;
use regex_lite::Regex;

use super::sources::{ConfigError, Given};
use super::value::quoted;

const PROVIDERS: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

enum Provider {
    /// A key of a properties file. No `allowed` paths means any.
    File {
        allowed: Vec<PathBuf>,
    },
    /// The contents of a file in a directory.
    Directory {
        allowed: Vec<PathBuf>,
    },
    Environment {
        allowed: Option<Regex>,
    },
}

/// A value that a listed provider lacks stops the start. Kafka would leave the placeholder.
pub(super) fn fill_in(given: &mut Given, env: &[(String, String)]) -> Result<(), ConfigError> {
    let mut providers = BTreeMap::new();
    for name in Vec::from_iter(given.get(PROVIDERS).list().into_iter().map(String::from)) {
        let provider = Provider::take(given, &name)?;
        providers.insert(name, provider);
    }
    given.rewrite(|text| {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            filled += before;
            let placeholder = after.split_once('}').and_then(|(inside, after)| {
                let (name, what) = inside.split_once(':')?;
                Some((providers.get(name)?, what, after))
            });
            (filled, rest) = match placeholder {
                Some((provider, what, after)) => (filled + &provider.look_up(what, env)?, after),
                None => (filled + "${", after),
            };
        }
        Ok(filled + rest)
    })
}

impl Provider {
    /// Takes its settings out of `given`.
    fn take(given: &mut Given, name: &str) -> Result<Self, ConfigError> {
        let prefix = format!("{PROVIDERS}.{name}.");
        let key = |suffix| format!("{prefix}{suffix}");
        let allowed_paths = |given: &mut Given| {
            let list = given.remove(&key("param.allowed.paths")).unwrap_or_default();
            list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(PathBuf::from).collect()
        };
        let class = given.remove(&key("class")).unwrap_or_default();
        let provider = match class.trim().strip_prefix(PACKAGE) {
            Some("FileConfigProvider") => Self::File { allowed: allowed_paths(given) },
            Some("DirectoryConfigProvider") => Self::Directory { allowed: allowed_paths(given) },
            Some("EnvVarConfigProvider") => {
                let pattern = given.remove(&key("param.allowlist.pattern"));
                let whole =
                    pattern.map(|pattern| Regex::new(&format!(r"\A(?:{})\z", pattern.trim())));
                let invalid = |error| given.error(PROVIDERS, format!("allowlist.pattern: {error}"));
                Self::Environment { allowed: whole.transpose().map_err(invalid)? }
            }
            _ => {
                let problem = format!(
                    "{} must be {PACKAGE}FileConfigProvider, DirectoryConfigProvider or \
                     EnvVarConfigProvider, since the broker cannot load Java classes",
                    key("class").escape_debug()
                );
                return Err(given.error(PROVIDERS, problem));
            }
        };
        match given.keys().find(|other| other.starts_with(&key("param."))) {
            Some(unknown) => Err(given.error(unknown, "this provider has no such parameter")),
            None => Ok(provider),
        }
    }

    fn look_up(&self, what: &str, env: &[(String, String)]) -> Result<String, String> {
        let (path, key) = what.split_once(':').unwrap_or(("", what));
        let found = match self {
            Self::File { allowed } => {
                let all = properties::read(check_path(Path::new(path), allowed)?)?;
                all.into_iter().rfind(|it| it.key == key).map(|it| it.value)
            }
            Self::Directory { allowed } => {
                let path = Path::new(path).join(key);
                let text = fs::read_to_string(check_path(&path, allowed)?);
                Some(text.map_err(|error| format!("{path:?} cannot be read: {error}"))?)
            }
            Self::Environment { allowed } => {
                let is_allowed = allowed.as_ref().is_none_or(|names| names.is_match(key));
                env.iter().find(|(name, _)| is_allowed && name == key).map(|it| it.1.clone())
            }
        };
        found.ok_or_else(|| format!("its provider has no {}", quoted(what)))
    }
}

fn check_path<'a>(path: &'a Path, allowed: &[PathBuf]) -> Result<&'a Path, String> {
    let stays = path.components().all(|part| part != Component::ParentDir);
    match allowed.is_empty() || stays && allowed.iter().any(|root| path.starts_with(root)) {
        true => Ok(path),
        false => Err(format!("{path:?} is outside its provider's allowed.paths")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    #[test]
    fn placeholders_are_filled_in_or_stop_the_start() {
        let home = tempfile::tempdir().unwrap();
        let at = home.path().display();
        fs::write(home.path().join("secrets"), "a=old\na=hunter2").unwrap();
        let rack = |value: &str, more: &str| {
            let lines = format!(
                "config.providers=f,d,e config.providers.f.class={PACKAGE}FileConfigProvider \
                 config.providers.d.class={PACKAGE}DirectoryConfigProvider \
                 config.providers.d.param.allowed.paths={at} \
                 config.providers.e.class={PACKAGE}EnvVarConfigProvider \
                 config.providers.e.param.allowlist.pattern=A.* broker.rack={value} {more}"
            );
            let overrides = Vec::from_iter(lines.split_whitespace().map(String::from));
            let env = ["AB", "BA"].map(|name| (name.into(), "${e:AB}".into()));
            let (settings, notices) =
                Settings::load(None, &overrides, env).map_err(|it| it.to_string())?;
            assert_eq!(notices, []);
            Ok::<_, String>(settings.rack.unwrap())
        };
        assert_eq!(rack(&format!("<${{f:{at}/secrets:a}}>"), "").unwrap(), "<hunter2>");
        assert_eq!(rack(&format!("${{d:{at}:secrets}}"), "").unwrap(), "a=old\na=hunter2");
        assert_eq!(rack("${x:y}${e:AB}${", "").unwrap(), "${x:y}${e:AB}${");
        for (value, more, cause) in [
            (format!("${{f:{at}/secrets:b}}"), "", "broker.rack: its provider has no"),
            (format!("${{d:{at}:../secrets}}"), "", "outside"),
            ("${e:BA}".into(), "", "has no 'BA'"),
            ("a".into(), "config.providers.f.class=a.Vault", "config.providers.f.class must be"),
            ("a".into(), "config.providers.f.param.x=1", "no such parameter"),
        ] {
            let error = rack(&value, more).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{value}: {error}");
        }
    }
}
