//! How many items one page of a list may hold.

use crate::error::{Error, Result};

pub fn page_size(asked: Option<u32>, default: u32, most: u32) -> Result<usize> {
    match asked.unwrap_or(default) {
        size if (1..=most).contains(&size) => Ok(size as usize),
        _ => Err(Error::invalid(format!("`limit` must be from 1 to {most}"))),
    }
}
