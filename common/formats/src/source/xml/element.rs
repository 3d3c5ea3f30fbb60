//! One row's elements, held whole.

use std::ops::Range;

use super::parser::{Parser, Tag, Token, Vocabulary, unexpanded};
use crate::error::FormatError;

/// What an element or an attribute counts for against the limit of a row, beside its text.
const OVERHEAD_BYTES: usize = 32;

pub(super) struct Tree {
    pub root: Element,
    /// All of the row's text, in order.
    text: String,
    pub damage: Option<String>,
}

#[derive(Default)]
pub(super) struct Element {
    pub tag: Tag,
    pub children: Vec<Element>,
    /// Whether any text lies directly in it.
    pub has_text: bool,
    span: Range<usize>,
}

impl Tree {
    /// Reads on to the end of the element that `tag` opens. `None` if it is over the limit.
    pub fn read(tag: Tag, parser: &mut Parser, limit: usize) -> Result<Option<Self>, FormatError> {
        let (mut open, mut text, mut damage) = (Vec::<Element>::new(), String::new(), None);
        let (mut token, mut bytes) = (Some(Token::Start(tag)), 0);
        while let Some(next) = token {
            match next {
                Token::Start(mut tag) => {
                    let attributes = tag.attributes.iter().map(|(key, value)| OVERHEAD_BYTES + key.len() + value.len());
                    bytes += OVERHEAD_BYTES + tag.name.len() + attributes.sum::<usize>();
                    damage = damage.or(tag.damage.take());
                    let tag = if bytes > limit { Tag::default() } else { tag };
                    open.push(Element { tag, span: text.len()..text.len(), ..Element::default() });
                }
                Token::Text(ref part) | Token::Entity(ref part) => {
                    bytes += part.len();
                    if matches!(next, Token::Entity(_)) {
                        damage.get_or_insert_with(|| unexpanded(part));
                    }
                    if let Some(element) = open.last_mut().filter(|_| bytes <= limit) {
                        element.has_text |= !part.trim().is_empty();
                        text.push_str(part);
                    }
                }
                Token::End => {
                    let mut element = open.pop().unwrap_or_default();
                    element.span.end = text.len();
                    match open.last_mut() {
                        None => return Ok((bytes <= limit).then_some(Self { root: element, text, damage })),
                        Some(parent) if bytes <= limit => parent.children.push(element),
                        Some(_) => {}
                    }
                }
            }
            token = parser.next()?;
        }
        Ok(None)
    }

    /// With that of the elements inside it.
    pub fn text(&self, element: &Element) -> &str {
        self.text[element.span.clone()].trim()
    }
}

impl Element {
    pub fn name(&self) -> &str {
        &self.tag.name
    }

    pub fn is(&self, vocabulary: Vocabulary, name: &str) -> bool {
        self.tag.vocabulary == vocabulary && self.name() == name
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name() == name)
    }
}
