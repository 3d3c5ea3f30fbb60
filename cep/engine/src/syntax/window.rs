//! `TUMBLE`, `HOP`, `SESSION` and `TICKS`, in their long and short forms.

use datafusion::sql::sqlparser::ast::{Expr, Ident, TableFactor};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::{bracketed, is_word, parse_all, take_words};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WindowKind {
    Tumble,
    Hop,
    Session,
    Ticks,
}

impl WindowKind {
    pub fn named(token: &Token) -> Option<Self> {
        let kinds = [("tumble", Self::Tumble), ("hop", Self::Hop), ("session", Self::Session), ("ticks", Self::Ticks)];
        kinds.into_iter().find(|(name, _)| is_word(token, name)).map(|(_, kind)| kind)
    }

    pub fn usage(self) -> &'static str {
        match self {
            Self::Tumble => "TUMBLE(feed, time, size), and optionally an offset or a 'time zone'",
            Self::Hop => "HOP(feed, time, slide, size), and optionally an offset",
            Self::Session => "SESSION(feed PARTITION BY key, time, gap)",
            Self::Ticks => "TICKS(feed, time, period)",
        }
    }
}

#[derive(Debug)]
pub struct WindowCall {
    pub span: Span,
    pub kind: WindowKind,
    pub input: TableFactor,
    pub partition_by: Vec<Expr>,
    pub time: Ident,
    pub arguments: Vec<Expr>,
}

pub fn call(parser: &mut Parser, kind: WindowKind) -> Result<WindowCall, ParserError> {
    let span = parser.next_token().span;
    parser.expect_token(&Token::LParen)?;
    skip_argument_name(parser);
    take_words(parser, "table");
    let input = if parser.peek_token() == Token::LParen {
        parser.parse_table_factor()?
    } else {
        // On its own, so that a following PARTITION is not read as part of the table's name.
        let name = parser.next_token();
        parse_all(vec![name.clone()], span, |parser| parser.parse_table_factor())
            .or_else(|_| parser.expected("the name of a feed or a view", name))?
    };
    let partition_by = if take_words(parser, "partition by") { partition_keys(parser)? } else { Vec::new() };
    if !parser.consume_token(&Token::Comma) {
        return parser.expected(kind.usage(), parser.peek_token());
    }
    skip_argument_name(parser);
    let is_long_form = take_words(parser, "descriptor") && parser.consume_token(&Token::LParen);
    let time = parser.parse_identifier()?;
    if is_long_form {
        parser.expect_token(&Token::RParen)?;
    }
    let mut arguments = Vec::new();
    while parser.consume_token(&Token::Comma) {
        skip_argument_name(parser);
        arguments.push(parser.parse_expr()?);
    }
    parser.expect_token(&Token::RParen)?;
    Ok(WindowCall { span, kind, input, partition_by, time, arguments })
}

/// `a`, `(a, b)`, or `a, b` where `DESCRIPTOR` marks the end of the list.
fn partition_keys(parser: &mut Parser) -> Result<Vec<Expr>, ParserError> {
    if parser.peek_token() == Token::LParen {
        return bracketed(parser, Parser::parse_expr);
    }
    let mut keys = vec![parser.parse_expr()?];
    let rest = (0..).map(|ahead| &parser.peek_nth_token_ref(ahead).token).take_while(|token| **token != Token::EOF);
    let has_descriptor = rest.into_iter().any(|token| is_word(token, "descriptor"));
    while has_descriptor
        && !is_word(&parser.peek_nth_token(1).token, "descriptor")
        && parser.consume_token(&Token::Comma)
    {
        keys.push(parser.parse_expr()?);
    }
    Ok(keys)
}

/// Flink lets arguments be named, as in `DATA => TABLE t`, but only in their usual order.
fn skip_argument_name(parser: &mut Parser) {
    if parser.peek_nth_token(1) == Token::RArrow {
        parser.advance_token();
        parser.advance_token();
    }
}
