//! Waiting for what a broker does by itself, with a progress bar on a terminal's standard error.

use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Error;

const LOOK_INTERVAL_MIN: Duration = Duration::from_millis(10);
const LOOK_INTERVAL_MAX: Duration = Duration::from_millis(500);

/// Repeats `look` until it says that all is done. It sets the bar, which counts bytes.
pub(crate) fn watch(
    mut look: impl FnMut(&ProgressBar) -> Result<bool, Error>,
) -> Result<(), Error> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes} {msg}");
    let bar = ProgressBar::new(0)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    while !look(&bar)? {
        thread::sleep((bar.elapsed() / 4).clamp(LOOK_INTERVAL_MIN, LOOK_INTERVAL_MAX));
    }
    Ok(())
}
