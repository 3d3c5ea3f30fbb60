//! A sign of life for long work. It shows only on a terminal, and is wiped when the work ends.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// One line for all the files that a command has open.
static ROWS: LazyLock<ProgressBar> = LazyLock::new(|| {
    // The next program of a pipeline may be writing to the same terminal.
    if is_output_piped() { ProgressBar::hidden() } else { line("{human_pos} rows read{msg} in {elapsed}") }
});
static REPLAYED: AtomicU64 = AtomicU64::new(0);

fn line(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_spinner());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn is_output_piped() -> bool {
    let output = io::stdout().as_fd().try_clone_to_owned().and_then(|output| File::from(output).metadata());
    output.is_ok_and(|output| output.file_type().is_fifo())
}

#[cfg(feature = "city")]
pub fn of_bytes(doing: &'static str) -> ProgressBar {
    line("{msg}: {bytes} in {elapsed}").with_message(doing)
}

pub fn add_rows_read(rows: usize) {
    ROWS.inc(rows as u64);
}

pub fn add_rows_replayed(rows: usize) {
    let total = REPLAYED.fetch_add(rows as u64, Ordering::Relaxed) + rows as u64;
    ROWS.set_message(format!(" and {} replayed", HumanCount(total)));
}

/// Takes the line of rows away while `print` writes to the terminal.
pub fn aside<T>(print: impl FnOnce() -> T) -> T {
    ROWS.suspend(print)
}

pub fn end_rows() {
    ROWS.finish_and_clear();
}
