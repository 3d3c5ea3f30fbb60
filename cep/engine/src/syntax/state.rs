//! `LATEST`, `VERSIONS` and `FIRST_VERSIONS`.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::{bracketed, is_word, take_words};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StateKind {
    Latest,
    Versions,
    FirstVersions,
}

impl StateKind {
    pub fn named(token: &Token) -> Option<Self> {
        let kinds = [("latest", Self::Latest), ("versions", Self::Versions), ("first_versions", Self::FirstVersions)];
        kinds.into_iter().find(|(name, _)| is_word(token, name)).map(|(_, kind)| kind)
    }
}

#[derive(Debug)]
pub struct StateCall {
    pub span: Span,
    pub kind: StateKind,
    pub feed: Ident,
    pub partition_by: Vec<Ident>,
}

pub fn call(parser: &mut Parser, kind: StateKind) -> Result<StateCall, ParserError> {
    let span = parser.next_token().span;
    parser.expect_token(&Token::LParen)?;
    take_words(parser, "table");
    let feed = parser.parse_identifier()?;
    let partition_by = match kind == StateKind::Latest && take_words(parser, "partition by") {
        true if parser.peek_token() == Token::LParen => bracketed(parser, Parser::parse_identifier)?,
        true => parser.parse_comma_separated(Parser::parse_identifier)?,
        false => Vec::new(),
    };
    parser.expect_token(&Token::RParen)?;
    Ok(StateCall { span, kind, feed, partition_by })
}
