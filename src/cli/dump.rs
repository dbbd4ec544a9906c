//! `shardlog dump`: prints a node's files, without a broker and without changing them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::Failure;
use crate::listing::{Listing, list};
use crate::{log, quorum};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Segments, indexes, checkpoints, journals or metadata logs, or directories that hold them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print each record's key, value and headers too
    #[arg(long)]
    records: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub(super) fn run(Args { paths, records, json }: Args) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut listing = Listing::new(&mut out, json, records);
    for path in &paths {
        match dump_all(path, &mut listing) {
            Ok(0) => {
                return Err(
                    format!("{path:?} is no file that this can print, and holds none").into()
                );
            }
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Err(error) => return Err(format!("cannot print {path:?}: {error}").into()),
        }
    }
    let damage_count = listing.damage_count;
    match out.flush() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if damage_count > 0 => Err(format!("found damage in {damage_count} place(s)").into()),
        _ => Ok(()),
    }
}

/// Returns how many files it knew the kind of. It does not descend.
fn dump_all(path: &Path, listing: &mut Listing) -> io::Result<usize> {
    if !fs::metadata(path)?.is_dir() {
        return dump(path, listing).map(usize::from);
    }
    let mut files: Vec<_> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    files.sort();
    files.iter().map(|file| dump(file, listing).map(usize::from)).sum()
}

fn dump(path: &Path, listing: &mut Listing) -> io::Result<bool> {
    // Opening a pipe could wait for ever.
    if !path.is_file() {
        return Ok(false);
    }
    let mut kind = [0; 4];
    let has_kind = File::open(path)?.read_exact(&mut kind).is_ok();
    let by_name = path.file_name().and_then(|name| log::dump_for(name.to_str()?));
    let Some(dump) = by_name.or_else(|| quorum::dump_for(kind).filter(|_| has_kind)) else {
        return Ok(false);
    };
    list!(listing, "file", { path: path.to_string_lossy() })?;
    dump(path, listing).map(|()| true)
}
