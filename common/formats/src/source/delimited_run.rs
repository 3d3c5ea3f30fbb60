//! Outlines a run of CSV rows, in one pass that looks at 64 bytes at a time.

use wide::u8x16;

use crate::run::{Outline, Span};

const BLOCK_BYTES: usize = 64;

/// Outlines up to `most` rows of the outline's width. It stops at a quote that does not simply enclose a cell.
pub(super) fn outline_rows(text: &[u8], delimiter: u8, most: usize, outline: &mut Outline) {
    let (mut marks, mut start) = (Marks::new(text, delimiter), 0);
    outline.cells.resize(most * outline.width, Span::default());
    for cells in outline.cells.chunks_exact_mut(outline.width) {
        let Some(end) = outline_row(&mut marks, start, cells) else { return };
        outline.ends.push(end);
        start = end;
    }
}

/// Gives where the next row starts.
#[inline]
fn outline_row(marks: &mut Marks, mut start: usize, cells: &mut [Span]) -> Option<usize> {
    let mut mark = marks.delimiter;
    for cell in cells {
        if mark != marks.delimiter {
            return None;
        }
        let mut end;
        (end, mark) = marks.next()?;
        *cell = Span::new(start, end);
        if mark == b'"' {
            let closing = marks.closing_quote().filter(|_| end == start)?;
            *cell = Span::new(start + 1, closing);
            (end, mark) = marks.next().filter(|(end, _)| *end == closing + 1)?;
        }
        start = end + 1;
    }
    match mark {
        b'\n' => Some(start),
        b'\r' if marks.next()? == (start, b'\n') => Some(start + 1),
        _ => None,
    }
}

/// The delimiters, quotes and line ends of a text.
struct Marks<'a> {
    text: &'a [u8],
    delimiter: u8,
    block_start: usize,
    /// A bit for each mark of the block that is still to be given.
    unread: u64,
}

impl<'a> Marks<'a> {
    fn new(text: &'a [u8], delimiter: u8) -> Self {
        Self { text, delimiter, block_start: 0, unread: marks_in_first_block(text, delimiter) }
    }

    /// The place of the next mark, and which it is.
    #[inline(always)]
    fn next(&mut self) -> Option<(usize, u8)> {
        while self.unread == 0 {
            self.block_start += BLOCK_BYTES;
            self.unread = marks_in_first_block(self.text.get(self.block_start..)?, self.delimiter);
        }
        let at = self.block_start + self.unread.trailing_zeros() as usize;
        self.unread &= self.unread - 1;
        Some((at, *self.text.get(at)?))
    }

    /// The place of the next quote, if it is on this line.
    #[inline(always)]
    fn closing_quote(&mut self) -> Option<usize> {
        loop {
            match self.next()? {
                (at, b'"') => return Some(at),
                (_, b'\n' | b'\r') => return None,
                _ => {}
            }
        }
    }
}

#[inline]
fn marks_in_first_block(text: &[u8], delimiter: u8) -> u64 {
    let Some(block) = text.first_chunk::<BLOCK_BYTES>() else { return marks_in_tail(text, delimiter) };
    block.as_chunks::<16>().0.iter().enumerate().fold(0, |marks, (index, bytes)| {
        let is = |mark| u8x16::from_array(*bytes).simd_eq(u8x16::splat(mark));
        marks | u64::from((is(delimiter) | is(b'"') | is(b'\n') | is(b'\r')).to_bitmask()) << (16 * index)
    })
}

#[cold]
fn marks_in_tail(tail: &[u8], delimiter: u8) -> u64 {
    let is_mark = |byte: &u8| [delimiter, b'"', b'\n', b'\r'].contains(byte);
    tail.iter().rev().fold(0, |marks, byte| marks << 1 | u64::from(is_mark(byte)))
}
