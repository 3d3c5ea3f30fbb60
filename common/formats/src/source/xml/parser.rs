//! Tags and text, with their lines. A DOCTYPE is passed over, so no entity is expanded and nothing is fetched.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use quick_xml::encoding::DecodingReader;
use quick_xml::errors::{Error, IllFormedError, SyntaxError};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::ResolveResult;
use quick_xml::{NsReader, XmlVersion};

use crate::error::{FormatError, quoted};
use crate::limits::{MAX_TABLE_ROW_BYTES, MAX_XML_DEPTH};

pub(super) const WEB_PAGE: &str =
    "this is a web page, not data; check the address, and whether it needs a sign-in, or export the table as CSV";
const CUT_SHORT: &str = "the XML ends with an element still open; was the file cut short?";
/// No data has one of these outermost. Servers often leave `html` out of an error page.
const HTML_ELEMENTS: [&str; 16] = [
    "html", "head", "body", "title", "meta", "script", "style", "h1", "h2", "div", "p", "pre", "center", "br", "b",
    "span",
];
/// Elements that take their name from an attribute, as in `<field name="unit">`.
const NAMED_BY_ATTRIBUTE: [&str; 8] =
    ["field", "column", "col", "property", "attribute", "param", "Data", "SimpleData"];

/// The namespaces whose elements mean something here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Vocabulary {
    Atom,
    Cap,
    GeoRss,
    Gml,
    Kml,
    W3cGeo,
    #[default]
    Other,
}

impl Vocabulary {
    /// Each with a part of its address, and the prefix that feeds use even when they forget to declare it.
    const KNOWN: [(Self, &str, &str); 8] = [
        (Self::Atom, "w3.org/2005/Atom", "atom"),
        (Self::Cap, "emergency:cap", "cap"),
        (Self::GeoRss, "georss.org/georss", "georss"),
        (Self::Gml, "opengis.net/gml", "gml"),
        (Self::Kml, "opengis.net/kml", "kml"),
        (Self::Kml, "google.com/kml", "gx"),
        (Self::W3cGeo, "geo/wgs84_pos", "geo"),
        (Self::Cap, "incident.com/cap", "cap"),
    ];

    fn of(namespace: &ResolveResult, tag: &BytesStart) -> Self {
        let is_it = |(_, address, prefix): &&(Self, &str, &str)| match namespace {
            ResolveResult::Bound(namespace) => namespace.0.contains(address),
            _ => tag.name().prefix().is_some_and(|own| own.into_inner() == *prefix),
        };
        Self::KNOWN.iter().find(is_it).map_or(Self::Other, |(vocabulary, ..)| *vocabulary)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tag {
    /// Without its prefix.
    pub name: String,
    pub prefix: Option<String>,
    pub vocabulary: Vocabulary,
    /// Without their prefixes, and without those that only steer a parser.
    pub attributes: Vec<(String, String)>,
    pub damage: Option<String>,
    pub line: u64,
}

impl Tag {
    fn new(start: &BytesStart, vocabulary: Vocabulary, line: u64) -> Result<Self, Error> {
        let (name, prefix) = start.name().decompose();
        let (name, prefix) = (name.into_inner().to_owned(), prefix.map(|prefix| prefix.into_inner().to_owned()));
        let mut tag = Self { name, prefix, vocabulary, line, ..Self::default() };
        for attribute in start.attributes() {
            let attribute = attribute?;
            if attribute.key.as_namespace_binding().is_some() || attribute.key.0.starts_with("xsi:") {
                continue;
            }
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or_else(|_| {
                tag.damage = Some(unexpanded(&attribute.value));
                attribute.value.clone()
            });
            tag.attributes.push((attribute.key.local_name().into_inner().to_owned(), value.into_owned()));
        }
        let own_name = tag.attributes.iter().position(|(key, value)| key == "name" && !value.is_empty());
        if let Some(index) = own_name.filter(|_| NAMED_BY_ATTRIBUTE.contains(&tag.name.as_str())) {
            (tag.name, tag.prefix, tag.vocabulary) = (tag.attributes.remove(index).1, None, Vocabulary::Other);
        }
        Ok(tag)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub(super) fn unexpanded(text: &str) -> String {
    format!(
        "the row holds {}, and entities are never expanded; write the text itself, with `&` as `&amp;`",
        quoted(text)
    )
}

pub(super) enum Token {
    Start(Tag),
    Text(String),
    /// A reference to one that XML itself does not define, as it was written.
    Entity(String),
    End,
}

pub(super) struct Parser {
    reader: NsReader<Metered>,
    buffer: Vec<u8>,
    encoding: &'static Encoding,
    depth: usize,
    has_had_element: bool,
}

impl Parser {
    pub fn new(input: Box<dyn Read + Send>, encoding: &'static Encoding) -> Self {
        let mut input: Box<dyn BufRead + Send> = Box::new(BufReader::new(input));
        if encoding != UTF_8 {
            let mut decoding = DecodingReader::new(input);
            decoding.set_encoding(encoding);
            input = Box::new(decoding);
        }
        let mut reader = NsReader::from_reader(Metered { input, line: 1, after_return: false, token_bytes: 0 });
        reader.config_mut().expand_empty_elements = true;
        reader.config_mut().allow_dangling_amp = true;
        Self { reader, buffer: Vec::new(), encoding, depth: 0, has_had_element: false }
    }

    /// `None` only after whole documents, of which there may be several.
    pub fn next(&mut self) -> Result<Option<Token>, FormatError> {
        loop {
            self.buffer.clear();
            let line = self.reader.get_mut().start_token();
            let fault = |cause: &str| Err(FormatError::at_line(line, cause));
            let explained = |error| FormatError::at_line(line, explain(&error, self.encoding));
            let token = match self.reader.read_resolved_event_into(&mut self.buffer).map_err(explained)? {
                (namespace, Event::Start(start)) => {
                    let name = start.name().0;
                    if self.depth == 0 && HTML_ELEMENTS.iter().any(|html| html.eq_ignore_ascii_case(name)) {
                        return Err(FormatError::new(WEB_PAGE));
                    } else if self.depth == MAX_XML_DEPTH {
                        return fault(&format!("elements are nested deeper than the limit of {MAX_XML_DEPTH}"));
                    }
                    (self.depth, self.has_had_element) = (self.depth + 1, true);
                    Token::Start(Tag::new(&start, Vocabulary::of(&namespace, &start), line).map_err(explained)?)
                }
                (_, Event::End(_)) => {
                    self.depth = self.depth.saturating_sub(1);
                    Token::End
                }
                (_, Event::Text(text)) => Token::Text(text.xml10_content().into_owned()),
                (_, Event::CData(text)) => Token::Text(text.xml10_content().into_owned()),
                (_, Event::GeneralRef(reference)) => {
                    let character = reference.resolve_char_ref().ok().flatten().map(String::from);
                    let text = character.or_else(|| resolve_xml_entity(&reference).map(String::from));
                    text.map_or_else(|| Token::Entity(format!("&{};", &*reference)), Token::Text)
                }
                (_, Event::DocType(kind)) if kind.trim_start().to_ascii_lowercase().starts_with("html") => {
                    return Err(FormatError::new(WEB_PAGE));
                }
                (_, Event::Eof) if self.depth > 0 || !self.has_had_element => return fault(CUT_SHORT),
                (_, Event::Eof) => return Ok(None),
                _ => continue,
            };
            match token {
                Token::Text(text) if self.depth == 0 && text.chars().all(is_filler) => {}
                Token::Text(text) | Token::Entity(text) if self.depth == 0 => {
                    return fault(&format!("the text {} lies outside every element; remove it", quoted(text.trim())));
                }
                token => return Ok(Some(token)),
            }
        }
    }
}

/// Old DOS programs end a file with Ctrl-Z, and joined files keep their byte-order marks.
fn is_filler(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\0' | '\u{1a}' | '\u{feff}')
}

fn explain(error: &Error, encoding: &'static Encoding) -> String {
    let not_text = || {
        let remedy = "name the encoding that it has in its declaration, or as the contract's `encoding`";
        format!("the XML holds bytes that are not {} text; {remedy}", encoding.name())
    };
    match error {
        Error::Encoding(_) => not_text(),
        Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => not_text(),
        Error::Io(cause) => format!("cannot be read: {cause}"),
        Error::Syntax(SyntaxError::InvalidBangMarkup) => format!("this is not well-formed XML: {error}"),
        Error::Syntax(_) | Error::IllFormed(IllFormedError::MissingEndTag(_)) => CUT_SHORT.into(),
        _ => format!("this is not well-formed XML: {error:.200}", error = error.to_string()),
    }
}

/// Counts lines, and bounds a single tag or text, which the library holds whole.
struct Metered {
    input: Box<dyn BufRead + Send>,
    line: u64,
    after_return: bool,
    token_bytes: usize,
}

impl Metered {
    fn start_token(&mut self) -> u64 {
        self.token_bytes = 0;
        self.line
    }
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Metered {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.token_bytes > MAX_TABLE_ROW_BYTES {
            let limit = MAX_TABLE_ROW_BYTES >> 20;
            return Err(io::Error::other(format!("a tag or a text is longer than the limit of {limit} MiB")));
        }
        self.input.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        if length == 0 {
            return;
        }
        // These bytes are in the buffer already, so nothing is read here.
        if let Some(passed) = self.input.fill_buf().ok().and_then(|bytes| bytes.get(..length)) {
            for at in memchr::memchr2_iter(b'\n', b'\r', passed) {
                let follows_return = if at == 0 { self.after_return } else { passed[at - 1] == b'\r' };
                self.line += u64::from(passed[at] == b'\r' || !follows_return);
            }
            self.after_return = passed.ends_with(b"\r");
        }
        self.token_bytes += length;
        self.input.consume(length);
    }
}
