//! A rule's text as a syntax tree.
//!
//! `sqlparser` reads everything but window functions in `FROM` and `MATCH_RECOGNIZE`, where it lacks forms and misreads
//! reluctant quantifiers. Those are lifted out of the tokens and parsed here, and a marker takes their place.

mod lift;
mod pattern;
mod state;
mod window;

use datafusion::sql::sqlparser::ast::{DataType, Expr, Ident, Query};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

pub use self::pattern::{Pattern, Recognition, RowsPerMatch, Skip};
pub use self::state::{StateCall, StateKind};
pub use self::window::{WindowCall, WindowKind};
use crate::RuleError;
use crate::limits::{MAX_NESTING, MAX_SQL_BYTES};

/// Quotes the names that the compiler makes. The tokenizer never gives it, so no rule can forge one.
pub const INTERNAL_QUOTE: char = '[';

#[derive(Debug)]
pub struct Script {
    pub views: Vec<View>,
    pub functions: Vec<SqlFunction>,
    pub query: Box<Query>,
    /// A marker's name is an index into this.
    pub lifted: Vec<Lifted>,
}

#[derive(Debug, Clone)]
pub struct View {
    pub name: Ident,
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

#[derive(Debug)]
pub struct SqlFunction {
    pub name: Ident,
    pub parameters: Vec<(Ident, DataType)>,
    pub returns: DataType,
    pub body: Expr,
}

#[derive(Debug)]
pub enum Lifted {
    Window(Box<WindowCall>),
    Pattern(Box<Recognition>),
    State(StateCall),
}

pub fn parse(sql: &str) -> Result<Script, RuleError> {
    let start = Span::new(Location::new(1, 1), Location::new(1, 1));
    if sql.len() > MAX_SQL_BYTES {
        let message = format!("the rule has {} bytes, and the most allowed is {MAX_SQL_BYTES}", sql.len());
        return Err(RuleError::at(start, message).suggest("put long lists in a reference table"));
    }
    let tokens = Tokenizer::new(&GenericDialect, sql.trim_start_matches('\u{feff}')).tokenize_with_location();
    let tokens = tokens.map_err(|error| {
        RuleError::at(Span::new(error.location, error.location), format!("syntax error: {}", lower(&error.message)))
    })?;
    let (tokens, lifted) = lift::lift(tokens)?;
    parse_all(tokens, start, |parser| {
        let (mut views, mut functions) = (Vec::new(), Vec::new());
        skip_semicolons(parser);
        while parser.parse_keyword(Keyword::CREATE) {
            let _ = parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
            let _ = parser.parse_keyword(Keyword::TEMPORARY);
            match parser.parse_one_of_keywords(&[Keyword::VIEW, Keyword::FUNCTION]) {
                Some(Keyword::VIEW) => views.push(view(parser)?),
                Some(_) => functions.push(function(parser)?),
                None => {
                    return parser.expected("VIEW or FUNCTION, as a rule creates nothing else", parser.peek_token());
                }
            }
            parser.expect_token(&Token::SemiColon)?;
            skip_semicolons(parser);
        }
        if parser.peek_one_of_keywords(&[Keyword::SELECT, Keyword::WITH]).is_none()
            && parser.peek_token() != Token::LParen
        {
            return parser.expected("the rule's SELECT", parser.peek_token());
        }
        let query = parser.parse_query()?;
        skip_semicolons(parser);
        if parser.peek_token() != Token::EOF {
            return parser.expected("the end of the rule, which has one SELECT", parser.peek_token());
        }
        Ok(Script { views, functions, query, lifted })
    })
}

fn skip_semicolons(parser: &mut Parser) {
    while parser.consume_token(&Token::SemiColon) {}
}

fn view(parser: &mut Parser) -> Result<View, ParserError> {
    let name = parser.parse_identifier()?;
    let has_columns = parser.peek_token() == Token::LParen;
    let columns = if has_columns { bracketed(parser, Parser::parse_identifier)? } else { Vec::new() };
    parser.expect_keyword_is(Keyword::AS)?;
    Ok(View { name, columns, query: parser.parse_query()? })
}

fn function(parser: &mut Parser) -> Result<SqlFunction, ParserError> {
    let name = parser.parse_identifier()?;
    let parameters = bracketed(parser, |parser| Ok((parser.parse_identifier()?, parser.parse_data_type()?)))?;
    parser.expect_keyword_is(Keyword::RETURNS)?;
    let returns = parser.parse_data_type()?;
    let _ = parser.parse_keywords(&[Keyword::LANGUAGE, Keyword::SQL]);
    let _ = parser.parse_one_of_keywords(&[Keyword::DETERMINISTIC, Keyword::IMMUTABLE]);
    parser.expect_keyword_is(Keyword::RETURN)?;
    Ok(SqlFunction { name, parameters, returns, body: parser.parse_expr()? })
}

/// `(item, item, ...)`
fn bracketed<'a, T>(
    parser: &mut Parser<'a>,
    item: impl FnMut(&mut Parser<'a>) -> Result<T, ParserError>,
) -> Result<Vec<T>, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let items = parser.parse_comma_separated0(item, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}

fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// Takes `words` if they all come next. Not every word of the standard is one of the parser's keywords.
fn take_words(parser: &mut Parser, words: &str) -> bool {
    let are_next =
        words.split(' ').enumerate().all(|(ahead, word)| is_word(&parser.peek_nth_token_ref(ahead).token, word));
    if are_next {
        words.split(' ').for_each(|_| parser.advance_token());
    }
    are_next
}

/// Runs `read`, which must use up the tokens.
fn parse_all<T>(
    tokens: Vec<TokenWithSpan>,
    fallback: Span,
    read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T, RuleError> {
    let end = tokens.last().map_or(fallback, |token| Span::new(token.span.end, token.span.end));
    let mut parser =
        Parser::new(&GenericDialect).with_recursion_limit(4 * MAX_NESTING).with_tokens_with_locations(tokens);
    let outcome = read(&mut parser).and_then(|tree| parser.expect_token(&Token::EOF).map(|_| tree));
    outcome.map_err(|error| syntax_error(error).within(end))
}

/// The parser gives its position only as the tail of its message.
fn syntax_error(error: ParserError) -> RuleError {
    let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
        return RuleError::at(Span::empty(), "the rule is nested too deeply").suggest("split it into views");
    };
    let located = text.rsplit_once(" at Line: ").and_then(|(message, position)| {
        let (line, column) = position.split_once(", Column: ")?;
        Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, location) = located.unwrap_or((&text, Location::empty()));
    let message = message.replace("Expected: ", "expected ").replace("found: ", "found ").replace("EOF", "the end");
    RuleError::at(Span::new(location, location), format!("syntax error: {}", lower(&message)))
}

fn lower(sentence: &str) -> String {
    let mut characters = sentence.chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}
