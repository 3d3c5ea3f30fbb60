//! XML. Each row's element is spelled as JSON, so that paths, points and times follow one set of rules.
//!
//! A document is read twice. The first pass finds which elements are its rows, and fails on one that is cut short.

mod element;
mod geometry;
mod object;
mod outline;
mod parser;
mod rows;

use encoding_rs::{Encoding, UTF_8};
use quick_xml::events::Event;

use self::element::Tree;
use self::object::Speller;
use self::outline::{DOCUMENT, Outline};
use self::parser::{Parser, Token};
use super::json::Picker;
use super::lines::oversize_reason;
use super::{Layout, Origin, Source, Wanted};
use crate::error::FormatError;
use crate::record::Record;

pub(super) const OPENING_BYTES: u64 = 4096;

/// Whether text is XML rather than a table whose first column has a name such as `<ticker>`.
pub(super) fn is_opening(opening: &[u8], encoding: Option<&'static Encoding>) -> bool {
    let (text, ..) = encoding.unwrap_or(UTF_8).decode(opening);
    let Some(markup) = text.trim_start().strip_prefix('<') else { return false };
    let is_column = markup.split_once('>').is_some_and(|(_, rest)| rest.starts_with([',', ';', '|', '\t']));
    let is_tag = markup.starts_with(|first: char| first.is_alphabetic() || first == '_');
    markup.starts_with(['?', '!']) || (is_tag && (!is_column || markup.contains("</") || markup.contains("/>")))
}

/// The encoding that the declaration names, unless that comes to UTF-8. One that can be read as ASCII is not UTF-16,
/// whatever it says.
pub(super) fn declared_encoding(opening: &[u8]) -> Option<&'static Encoding> {
    let opening = String::from_utf8_lossy(opening);
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_str(opening.trim_start()).read_event() else {
        return None;
    };
    Some(declaration.encoder()?.output_encoding()).filter(|encoding| *encoding != UTF_8)
}

pub(super) fn open(origin: &Origin, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
    let opening = origin.sample(OPENING_BYTES)?;
    let marked = Encoding::for_bom(&opening).map(|(encoding, _)| encoding);
    let encoding = marked.or(wanted.encoding).or_else(|| declared_encoding(&opening)).unwrap_or(UTF_8);
    let outline = Outline::survey(Parser::new(origin.text()?, encoding))?;
    Ok(Box::new(Document {
        is_row: rows::choose(&outline, wanted)?,
        outline,
        parser: Parser::new(origin.text()?, encoding),
        open: Vec::new(),
        speller: Speller::new(wanted),
        picker: Picker::new(wanted)?,
        row_limit: wanted.row_limit,
    }))
}

struct Document {
    parser: Parser,
    outline: Outline,
    /// For each node of the outline.
    is_row: Vec<bool>,
    open: Vec<Ancestor>,
    speller: Speller,
    picker: Picker,
    row_limit: usize,
}

/// An element around the next row.
struct Ancestor {
    node: Option<usize>,
    /// The name of a KML folder.
    folder: Option<String>,
}

impl Document {
    fn pick(&mut self, line: u64, tree: Option<Tree>, record: &mut Record) {
        let Some(tree) = tree else { return record.start_damaged(line, &[], oversize_reason(self.row_limit)) };
        let folders = Vec::from_iter(self.open.iter().filter_map(|ancestor| ancestor.folder.as_deref()));
        let json = self.speller.spell(&tree, &folders).to_string();
        match tree.damage {
            Some(damage) => record.start_damaged(line, json.as_bytes(), damage),
            None => self.picker.pick_row(line, &json, record),
        }
    }
}

impl Source for Document {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        while let Some(token) = self.parser.next()? {
            match token {
                Token::Start(tag) => {
                    let parent = self.open.last().map_or(Some(DOCUMENT), |ancestor| ancestor.node);
                    let node = parent.and_then(|parent| self.outline.child(parent, &tag.name));
                    let is_in_folder = parent.is_some_and(|parent| self.outline[parent].name == "Folder");
                    if node.is_some_and(|node| self.is_row[node]) {
                        let line = tag.line;
                        let tree = Tree::read(tag, &mut self.parser, self.row_limit)?;
                        self.pick(line, tree, record);
                        return Ok(true);
                    } else if is_in_folder && tag.name == "name" {
                        const MOST_NAME_BYTES: usize = 1024;
                        let name = Tree::read(tag, &mut self.parser, MOST_NAME_BYTES)?;
                        if let Some(folder) = self.open.last_mut() {
                            folder.folder = name.map(|name| name.text(&name.root).to_owned());
                        }
                    } else {
                        self.open.push(Ancestor { node, folder: None });
                    }
                }
                Token::End => drop(self.open.pop()),
                Token::Text(_) | Token::Entity(_) => {}
            }
        }
        Ok(false)
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Objects(&self.picker)
    }
}
