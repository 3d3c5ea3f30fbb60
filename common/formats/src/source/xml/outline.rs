//! The shape of a whole document: each path of element names, once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use super::parser::{Parser, Token, Vocabulary};
use crate::error::FormatError;
use crate::limits::MAX_XML_PATHS;

/// The node around the outermost elements.
pub(super) const DOCUMENT: usize = 0;

/// Nodes are in the order in which they were first met, so a parent comes before its children.
pub(super) struct Outline(Vec<Node>);

#[derive(Default)]
pub(super) struct Node {
    pub name: String,
    pub vocabulary: Vocabulary,
    pub parent: usize,
    pub children: BTreeMap<String, usize>,
    pub attributes: BTreeSet<String>,
    pub has_text: bool,
    /// Whether any one parent has it twice.
    pub repeats: bool,
    /// The elements and attributes in all its occurrences, at any depth.
    pub values: u64,
    pub occurrences: u64,
    /// The occurrence of its parent that last had it.
    last_seen_in: u64,
}

impl Outline {
    pub fn survey(mut parser: Parser) -> Result<Self, FormatError> {
        let mut nodes = vec![Node { occurrences: 1, ..Node::default() }];
        let (mut current, mut name_bytes, mut attributes) = (DOCUMENT, 0, 0);
        while let Some(token) = parser.next()? {
            match token {
                Token::Start(tag) => {
                    let (parent, unused) = (current, nodes.len());
                    current = nodes[parent].children.get(&tag.name).copied().unwrap_or(unused);
                    if current == unused {
                        name_bytes += tag.name.len();
                        nodes[parent].children.insert(tag.name.clone(), current);
                        nodes.push(Node { name: tag.name, vocabulary: tag.vocabulary, parent, ..Node::default() });
                    }
                    let occurrence = nodes[parent].occurrences;
                    let node = &mut nodes[current];
                    node.repeats |= std::mem::replace(&mut node.last_seen_in, occurrence) == occurrence;
                    node.occurrences += 1;
                    node.values += 1 + tag.attributes.len() as u64;
                    for (key, _) in tag.attributes {
                        let length = key.len();
                        if node.attributes.insert(key) {
                            (name_bytes, attributes) = (name_bytes + length, attributes + 1);
                        }
                    }
                    if nodes.len() + attributes > MAX_XML_PATHS || name_bytes > MAX_XML_PATHS * 256 {
                        let cause =
                            format!("it has more than the limit of {MAX_XML_PATHS} kinds of element and attribute");
                        return Err(FormatError::at_line(tag.line, cause));
                    }
                }
                Token::Text(text) | Token::Entity(text) => nodes[current].has_text |= !text.trim().is_empty(),
                Token::End => current = nodes[current].parent,
            }
        }
        for node in (1..nodes.len()).rev() {
            let (parent, values) = (nodes[node].parent, nodes[node].values);
            nodes[parent].values += values;
        }
        Ok(Self(nodes))
    }

    /// Every node but [`DOCUMENT`].
    pub fn elements(&self) -> std::ops::Range<usize> {
        1..self.0.len()
    }

    pub fn child(&self, parent: usize, name: &str) -> Option<usize> {
        self[parent].children.get(name).copied()
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        self[parent].children.values().copied()
    }

    /// Nearest first, without [`DOCUMENT`].
    pub fn ancestors(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self[node].parent), |&node| Some(self[node].parent))
            .take_while(|&node| node != DOCUMENT)
    }
}

impl Index<usize> for Outline {
    type Output = Node;

    fn index(&self, node: usize) -> &Node {
        &self.0[node]
    }
}

impl Node {
    /// Whether it has parts that could be a row's columns.
    pub fn is_record(&self) -> bool {
        !self.children.is_empty() || !self.attributes.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.attributes.iter().chain(self.children.keys())
    }
}
