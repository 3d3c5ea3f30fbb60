//! Outlines a run of JSON Lines whose keys have all been met before.
//!
//! It takes only what it has checked to be valid JSON. An escape, a GeoJSON feature or two keys for one column end
//! the run, and leave that row to the [`Picker`](super::json::Picker).

use memchr::memchr2;
use serde::de::IgnoredAny;
use wide::u8x16;

use super::header::same_name;
use crate::run::{Outline, Span};

/// Objects keyed by ids would otherwise teach keys without end.
const MAX_KEYS: usize = 256;
const MAX_KEY_BYTES: usize = 256;

/// A set of the wanted columns, with a bit for each.
type Columns = u128;

#[derive(Debug, Default)]
pub(super) struct KnownKeys {
    /// In the order in which they were first met, which is likely to be the order in every row.
    keys: Vec<Key>,
    /// Whether a column may lie inside another value.
    has_dotted_paths: bool,
    /// Whether the last run ended at a key that is not known.
    pub(super) has_met_stranger: bool,
}

#[derive(Debug)]
struct Key {
    /// With its quotes and its colon.
    spelled: Box<[u8]>,
    columns: Columns,
}

impl KnownKeys {
    /// Takes in the keys of a row that the general parser has read. They must have had no escapes.
    pub fn learn<'a>(&mut self, keys: impl Iterator<Item = &'a str>, paths: &[String]) {
        if !std::mem::take(&mut self.has_met_stranger) || paths.len() > Columns::BITS as usize {
            return;
        }
        self.has_dotted_paths = paths.iter().any(|path| path.contains('.'));
        for key in keys.filter(|key| key.len() <= MAX_KEY_BYTES) {
            if self.keys.len() == MAX_KEYS {
                return;
            }
            let spelled: Box<[u8]> = format!("\"{key}\":").into_bytes().into();
            if self.keys.iter().all(|known| known.spelled != spelled) {
                let named = paths.iter().enumerate().filter(|(_, path)| same_name(key, path));
                self.keys.push(Key { spelled, columns: named.map(|(column, _)| 1 << column).sum() });
            }
        }
    }

    /// Outlines up to `most` rows, with a cell for each wanted column.
    pub fn outline_rows(&mut self, text: &[u8], most: usize, outline: &mut Outline) {
        let mut start = 0;
        outline.cells.resize(most * outline.width, Span::default());
        for cells in outline.cells.chunks_exact_mut(outline.width) {
            let Some(end) = self.outline_row(text, start, cells) else { return };
            outline.ends.push(end);
            start = end;
        }
    }

    /// Gives where the next row starts.
    #[inline]
    fn outline_row(&mut self, text: &[u8], start: usize, cells: &mut [Span]) -> Option<usize> {
        let (mut at, mut expected, mut filled) = (start, 0, 0);
        let mut separator = b'{';
        while *text.get(at)? == separator {
            at = after_spaces(text, at + 1);
            let index = self.find(&text[at..], expected)?;
            let Key { spelled, columns } = &self.keys[index];
            let (cell, end) = self.value(text, after_spaces(text, at + spelled.len()))?;
            if filled & columns != 0 || (text[cell.range()] == *b"Feature" && **spelled == *b"\"type\":") {
                return None;
            }
            let mut unfilled = *columns;
            while unfilled != 0 {
                cells[unfilled.trailing_zeros() as usize] = cell;
                unfilled &= unfilled - 1;
            }
            (at, expected, filled, separator) = (after_spaces(text, end), index + 1, filled | columns, b',');
        }
        match text[at..] {
            [b'}', b'\n', ..] if at > start => Some(at + 2),
            [b'}', b'\r', b'\n', ..] if at > start => Some(at + 3),
            _ => None,
        }
    }

    /// Which key `text` opens with.
    #[inline]
    fn find(&mut self, text: &[u8], expected: usize) -> Option<usize> {
        if self.keys.get(expected).is_some_and(|key| text.starts_with(&key.spelled)) {
            return Some(expected);
        }
        let mut others = (expected..self.keys.len()).chain(0..expected);
        let found = others.find(|index| text.starts_with(&self.keys[*index].spelled));
        self.has_met_stranger |= found.is_none();
        found
    }

    /// The cell that the value at `start` makes, and where the value ends.
    #[inline]
    fn value(&self, text: &[u8], start: usize) -> Option<(Span, usize)> {
        let end = match &text[start..] {
            [b'"', ..] => return closing_quote(text, start + 1).map(|end| (Span::new(start + 1, end), end + 1)),
            [b'0'..=b'9' | b'-', ..] => end_of_number(text, start)?,
            [b'n', b'u', b'l', b'l', ..] => return Some((Span::default(), start + 4)),
            [b't', b'r', b'u', b'e', ..] => start + 4,
            [b'f', b'a', b'l', b's', b'e', ..] => start + 5,
            nested @ [b'{' | b'[', ..] if !self.has_dotted_paths => start + length_of_nested(nested)?,
            _ => return None,
        };
        Some((Span::new(start, end), end))
    }
}

#[inline]
fn after_spaces(text: &[u8], mut at: usize) -> usize {
    while text.get(at) == Some(&b' ') {
        at += 1;
    }
    at
}

/// `None` if an escape or a control character comes first.
#[inline]
fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    while let Some(bytes) = text[at..].first_chunk().copied().map(u8x16::from_array) {
        let is = |mark| bytes.simd_eq(u8x16::splat(mark));
        let marks = (is(b'"') | is(b'\\') | bytes.min(u8x16::splat(b' ' - 1)).simd_eq(bytes)).to_bitmask();
        if marks != 0 {
            return Some(at + marks.trailing_zeros() as usize).filter(|mark| text[*mark] == b'"');
        }
        at += 16;
    }
    (at..text.len()).find(|at| matches!(text[*at], b'"' | b'\\' | ..b' ')).filter(|mark| text[*mark] == b'"')
}

#[inline]
fn end_of_number(text: &[u8], start: usize) -> Option<usize> {
    let after_digits = |from: usize| {
        let digits = text.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (digits > 0).then_some(from + digits)
    };
    let first = start + usize::from(text[start] == b'-');
    let mut end = if *text.get(first)? == b'0' { first + 1 } else { after_digits(first)? };
    if *text.get(end)? == b'.' {
        end = after_digits(end + 1)?;
    }
    if matches!(text.get(end)?, b'e' | b'E') {
        end = after_digits(end + 1 + usize::from(matches!(text.get(end + 1)?, b'+' | b'-')))?;
    }
    Some(end)
}

/// The length of the object or array that `text` opens with, if it ends on its line.
fn length_of_nested(text: &[u8]) -> Option<usize> {
    let line = &text[..memchr2(b'\n', b'\r', text)?];
    let mut values = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}
