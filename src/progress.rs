//! A sign of life for long work. It shows only on a terminal, and is wiped when it is dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn of_bytes(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg}: {bytes} in {elapsed}").unwrap_or(ProgressStyle::default_spinner());
    ProgressBar::no_length().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
