//! Finds where each row of a JSON input begins and ends, without holding more than one.

use memchr::memchr2;
use serde::de::IgnoredAny;

use super::Wanted;
use super::header::same_name;
use super::json_arrays::DeclaredColumns;
use super::lines::Pending;
use crate::crs::{Conversion, Crs, epsg_code};
use crate::error::FormatError;
use crate::record::Record;

/// Keys under which web services commonly put their rows.
const ROW_LIST_KEYS: [&str; 9] =
    ["features", "data", "results", "result", "records", "items", "rows", "value", "events"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// One object a line. A damaged line refuses only itself.
    Lines,
    /// Objects one after another, over any number of lines.
    Objects,
    /// The elements of an array that lies inside `wrappers` objects.
    Array { wrappers: usize },
    /// What is left of the objects around the array.
    Closing { wrappers: usize },
}

pub(super) enum Frame {
    /// The next row has this many bytes.
    Row(usize),
    /// The record already says what is wrong with the next row.
    Refused,
    NothingYet,
}

/// Whether text is JSON rather than a table whose first cell happens to open with a bracket.
pub(super) fn is_json(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}') | None) | (Some(b'['), Some(b'{' | b'[' | b']') | None)
    )
}

/// The length of the comment lines, or the fence of pasted Markdown, that a document opens with.
pub(super) fn preamble_length(text: &[u8]) -> usize {
    let is_remark = |line: &&[u8]| {
        line.trim_ascii().is_empty() || [&b"//"[..], b"#", b"```"].iter().any(|mark| line.starts_with(mark))
    };
    text.split_inclusive(|&byte| byte == b'\n').take_while(is_remark).map(<[u8]>::len).sum()
}

/// Whether a document opens with an object that has yet to show its end or its rows. A portal's metadata can be long.
pub(super) fn is_unsettled(text: &[u8], wanted: &Wanted) -> bool {
    text.starts_with(b"{") && end_of_value(text, 0).is_none() && row_list(text, wanted).is_none()
}

/// The conversion from the projected grid that a FeatureCollection names before its features, as GDAL writes it.
pub(super) fn stated_grid(text: &[u8], wanted: &Wanted) -> Option<Conversion> {
    let list = text.starts_with(b"{").then(|| row_list(text, wanted))?.filter(|list| list.wrappers == 1)?;
    let opening: serde_json::Value = serde_json::from_slice(&[&text[..list.start], b"]}"].concat()).ok()?;
    let grid = Crs::from_code(epsg_code(opening.pointer("/crs/properties/name")?.as_str()?)?).ok()?;
    Conversion::between(Some(grid).filter(|grid| !grid.is_in_degrees()), None).ok()?
}

impl Framing {
    /// Decides from the opening of a document, and moves to its first row.
    pub fn detect(pending: &mut Pending, wanted: &Wanted) -> (Self, Option<DeclaredColumns>) {
        pending.skip_while(|byte| byte.is_ascii_whitespace());
        let text = pending.unread();
        if text.first() == Some(&b'[') {
            pending.advance(1);
            return (Self::Array { wrappers: 0 }, None);
        }
        let has_second_object = end_of_value(text, 0).is_some_and(|end| !text[end..].trim_ascii().is_empty());
        if let Some(RowList { start, wrappers, columns }) = row_list(text, wanted).filter(|_| !has_second_object) {
            pending.advance(start);
            return (Self::Array { wrappers }, columns);
        }
        let mut lines = text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty());
        let is_object = |line: &[u8]| line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok();
        (if lines.by_ref().take(3).any(is_object) { Self::Lines } else { Self::Objects }, None)
    }

    pub fn next(&mut self, pending: &mut Pending, record: &mut Record) -> Result<Frame, FormatError> {
        loop {
            if let Self::Closing { wrappers } = *self {
                let Some(length) = whole_value(pending, wrappers)? else { return Ok(Frame::NothingYet) };
                pending.advance(length);
                *self = Self::Objects;
            }
            pending.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',');
            match (*self, pending.unread().first()) {
                (Self::Array { .. }, None) if pending.ended => return Err(cut_short(pending)),
                (_, None) => return Ok(Frame::NothingYet),
                (Self::Lines | Self::Objects, _) if pending.ended && pending.unread().trim_ascii_end() == b"```" => {
                    pending.skip_line();
                    return Ok(Frame::NothingYet);
                }
                (Self::Lines, _) => return Ok(next_line(pending, record)),
                (Self::Array { wrappers: 0 }, Some(b']')) => *self = Self::Objects,
                (Self::Array { wrappers }, Some(b']')) => *self = Self::Closing { wrappers },
                (Self::Objects, Some(b'[')) => *self = Self::Array { wrappers: 0 },
                _ => return Ok(whole_value(pending, 0)?.map_or(Frame::NothingYet, Frame::Row)),
            }
            pending.advance(1);
        }
    }
}

fn next_line(pending: &mut Pending, record: &mut Record) -> Frame {
    match pending.line_length() {
        Some(length) => Frame::Row(length),
        None if pending.unread().len() <= pending.row_limit => Frame::NothingYet,
        None => {
            pending.refuse_line(record, pending.oversize_reason());
            Frame::Refused
        }
    }
}

fn whole_value(pending: &Pending, depth: usize) -> Result<Option<usize>, FormatError> {
    match end_of_value(pending.unread(), depth) {
        Some(length) => Ok(Some(length)),
        None if pending.ended => Err(cut_short(pending)),
        None if pending.unread().len() > pending.row_limit => {
            let cause = format!("{}, or a bracket or quote in it is never closed", pending.oversize_reason());
            Err(FormatError::at_line(pending.line(), cause))
        }
        None => Ok(None),
    }
}

fn cut_short(pending: &Pending) -> FormatError {
    FormatError::at_line(pending.line(), "the JSON ends with a bracket or quote still open; was the file cut short?")
}

/// The length of the value that `text` opens with, or of the rest of one that is already `depth` brackets deep.
/// Never 0. Only brackets and strings are followed: the parser judges the rest.
fn end_of_value(text: &[u8], mut depth: usize) -> Option<usize> {
    let mut at = 0;
    loop {
        match *text.get(at)? {
            b'"' => at = closing_quote(text, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b',' | b'}' | b']' | b'\n' if depth == 0 => return Some(at.max(1)),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

fn closing_quote(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// The rows of a wrapper such as a FeatureCollection.
struct RowList {
    start: usize,
    /// How many objects are around them.
    wrappers: usize,
    /// If they are arrays.
    columns: Option<DeclaredColumns>,
}

fn row_list(text: &[u8], wanted: &Wanted) -> Option<RowList> {
    let mut has_sought_columns = false;
    let (mut at, mut depth, mut key) = (0, 0_usize, "");
    loop {
        match *text.get(at)? {
            b'"' => {
                let end = closing_quote(text, at)?;
                key = std::str::from_utf8(&text[at + 1..end]).unwrap_or_default();
                at = end;
            }
            b'{' => depth += 1,
            b'}' => depth = depth.checked_sub(1).filter(|&depth| depth > 0)?,
            b'[' => {
                let is_a_column = wanted.names().any(|name| name.split('.').any(|part| same_name(part, key)));
                let list = |columns| Some(RowList { start: at + 1, wrappers: depth, columns });
                match text[at + 1..].trim_ascii_start().first() {
                    _ if depth > 2 || !ROW_LIST_KEYS.contains(&key) || is_a_column => {}
                    Some(b'{' | b']') => return list(None),
                    Some(b'[') if depth == 1 && !std::mem::replace(&mut has_sought_columns, true) => {
                        if let columns @ Some(_) = DeclaredColumns::find(&text[..=at], wanted) {
                            return list(columns);
                        }
                    }
                    _ => {}
                }
                at += end_of_value(&text[at..], 0)? - 1;
            }
            _ => {}
        }
        at += 1;
    }
}
