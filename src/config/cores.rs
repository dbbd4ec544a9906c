//! The settings of the core layout: lists of CPUs, and which are near each log directory.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::sources::{ConfigError, Given};
use super::value::quoted;

/// The most CPUs that Linux can be built for.
const CPUS_MAX: usize = 8192;

/// Ascending, or `None` if the setting is unset or empty.
pub(super) fn list(given: &Given, key: &'static str) -> Result<Option<Vec<usize>>, ConfigError> {
    let mut cores = BTreeSet::new();
    for item in given.get(key).list() {
        cores.extend(range(item).map_err(|problem| given.error(key, problem))?);
    }
    Ok((!cores.is_empty()).then(|| cores.into_iter().collect()))
}

/// Reads `/a:0-3,8,/b:4-7`. No directory has a comma, so an item with a colon starts the next.
pub(super) fn near(given: &Given, log_dirs: &[PathBuf]) -> Result<Vec<Vec<usize>>, ConfigError> {
    const KEY: &str = "shard.log.dir.cores";
    let refuse = |problem: String| given.error(KEY, problem);
    let mut near = vec![BTreeSet::new(); log_dirs.len()];
    let mut current = None;
    for mut item in given.get(KEY).text().into_iter().flat_map(|text| text.split(',')) {
        if let Some((name, cores)) = item.rsplit_once(':') {
            let name = name.trim();
            let index = log_dirs.iter().position(|dir| dir == Path::new(name));
            let index =
                index.ok_or_else(|| refuse(format!("{} is not in log.dirs", quoted(name))))?;
            if !near[index].is_empty() {
                return Err(refuse(format!("{} is named twice", quoted(name))));
            }
            (current, item) = (Some(index), cores);
        }
        let index = current
            .ok_or_else(|| refuse(format!("{} is not like /data/a:0-3", quoted(item.trim()))))?;
        near[index].extend(range(item.trim()).map_err(refuse)?);
    }
    Ok(near.into_iter().map(Vec::from_iter).collect())
}

fn range(item: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last && last < CPUS_MAX => Ok(first..=last),
        _ => Err(format!("{} is not a CPU number or a range like 0-3", quoted(item))),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Settings;

    fn near(value: &str) -> Result<Vec<Vec<usize>>, String> {
        let overrides = ["log.dirs=/a,/b:1,/c".into(), format!("shard.log.dir.cores={value}")];
        let loaded = Settings::load(None, &overrides, []).map_err(|error| error.to_string())?;
        Ok(loaded.0.near_cores)
    }

    #[test]
    fn near_cores_come_in_the_order_of_log_dirs() {
        assert_eq!(near("/b:1:8,0-1, /a/ : 8").unwrap(), [vec![8], vec![0, 1, 8], vec![]]);
        assert_eq!(near("").unwrap(), vec![Vec::<usize>::new(); 3]);
    }

    #[test]
    fn a_slip_in_the_near_cores_is_named() {
        for (value, cause) in [
            ("/d:0", "'/d' is not in log.dirs"),
            ("/a:0,/a:1", "'/a' is named twice"),
            ("0-3", "'0-3' is not like"),
            ("/a:", "'' is not a CPU number"),
            ("/a:0,/c", "'/c' is not a CPU number"),
        ] {
            let error = near(value).unwrap_err();
            assert!(error.contains(cause), "{value}: {error}");
        }
    }
}
