//! The `MATCH_RECOGNIZE` clause.

use datafusion::sql::sqlparser::ast::{Expr, Ident, OrderByExpr, TableFactor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use serde::Serialize;

use super::{bracketed, is_word, take_words};
use crate::limits::MAX_NESTING;

#[derive(Debug)]
pub struct Recognition {
    pub span: Span,
    pub input: TableFactor,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderByExpr>,
    pub measures: Vec<(Expr, Ident)>,
    pub rows: RowsPerMatch,
    pub skip: Skip<Ident>,
    pub pattern: Pattern,
    pub within: Option<Expr>,
    pub subsets: Vec<(Ident, Vec<Ident>)>,
    pub definitions: Vec<(Ident, Expr)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum RowsPerMatch {
    One,
    AllShowingEmpty,
    AllOmittingEmpty,
    AllWithUnmatched,
}

/// Where to look for the next match. `V` names a variable.
#[derive(Debug, Clone, Serialize)]
pub enum Skip<V> {
    PastLastRow,
    ToNextRow,
    ToFirst(V),
    ToLast(V),
}

#[derive(Debug)]
pub enum Pattern {
    Variable(Ident),
    Sequence(Vec<Pattern>),
    /// In order of preference.
    Either(Vec<Pattern>),
    Permute(Vec<Pattern>),
    Excluded(Box<Pattern>),
    Repeat {
        body: Box<Pattern>,
        min: u64,
        max: Option<u64>,
        is_greedy: bool,
    },
}

/// Makes `FINAL LAST(x)` a call of a function named `final last`, which the expression parser can read. `RUNNING` is
/// the default, and is dropped.
pub fn fuse_semantics(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut fused: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        if let [.., semantics, TokenWithSpan { token: Token::Word(name), .. }] = &mut fused[..]
            && token.token == Token::LParen
            && !matches!(name.keyword, Keyword::PATTERN | Keyword::AS | Keyword::IN | Keyword::AND | Keyword::OR)
            && (is_word(&semantics.token, "final") || is_word(&semantics.token, "running"))
        {
            let prefix = if is_word(&semantics.token, "final") { "final " } else { "" };
            semantics.token = Token::make_word(&format!("{prefix}{}", name.value), None);
            fused.pop();
        }
        fused.push(token);
    }
    fused
}

pub fn recognition(parser: &mut Parser, span: Span) -> Result<Recognition, ParserError> {
    let input = input(parser)?;
    parser.expect_keyword_is(Keyword::MATCH_RECOGNIZE)?;
    parser.expect_token(&Token::LParen)?;
    let partition_by = list(parser, "partition by", Parser::parse_expr)?;
    let order_by = list(parser, "order by", Parser::parse_order_by_expr)?;
    let measures = list(parser, "measures", |parser| {
        let measure = parser.parse_expr()?;
        take_words(parser, "as");
        Ok((measure, parser.parse_identifier()?))
    })?;
    let rows = rows_per_match(parser);
    let skip = skip(parser)?;
    parser.expect_keyword_is(Keyword::PATTERN)?;
    let pattern = PatternReader::new(parser)?.whole()?;
    let within = take_words(parser, "within").then(|| parser.parse_expr()).transpose()?;
    let subsets = list(parser, "subset", |parser| {
        let name = parser.parse_identifier()?;
        parser.expect_token(&Token::Eq)?;
        Ok((name, bracketed(parser, Parser::parse_identifier)?))
    })?;
    let definitions = list(parser, "define", |parser| {
        let name = parser.parse_identifier()?;
        parser.expect_keyword_is(Keyword::AS)?;
        Ok((name, parser.parse_expr()?))
    })?;
    parser.expect_token(&Token::RParen)?;
    Ok(Recognition { span, input, partition_by, order_by, measures, rows, skip, pattern, within, subsets, definitions })
}

/// Parsed apart, since the parser would go on to read the clause in its own way.
fn input(parser: &mut Parser) -> Result<TableFactor, ParserError> {
    let mut tokens = Vec::new();
    while !parser.peek_keyword(Keyword::MATCH_RECOGNIZE) && parser.peek_token() != Token::EOF {
        tokens.push(parser.next_token());
    }
    let mut parser = Parser::new(&super::GenericDialect).with_tokens_with_locations(tokens);
    let input = parser.parse_table_factor()?;
    parser.expect_token(&Token::EOF)?;
    Ok(input)
}

fn list<'a, T>(
    parser: &mut Parser<'a>,
    heading: &str,
    mut item: impl FnMut(&mut Parser<'a>) -> Result<T, ParserError>,
) -> Result<Vec<T>, ParserError> {
    let mut items = Vec::new();
    let mut has_more = take_words(parser, heading);
    while has_more {
        items.push(item(parser)?);
        has_more = parser.consume_token(&Token::Comma);
    }
    Ok(items)
}

fn rows_per_match(parser: &mut Parser) -> RowsPerMatch {
    if !take_words(parser, "all rows per match") {
        take_words(parser, "one row per match");
        RowsPerMatch::One
    } else if take_words(parser, "omit empty matches") {
        RowsPerMatch::AllOmittingEmpty
    } else if take_words(parser, "with unmatched rows") {
        RowsPerMatch::AllWithUnmatched
    } else {
        take_words(parser, "show empty matches");
        RowsPerMatch::AllShowingEmpty
    }
}

fn skip(parser: &mut Parser) -> Result<Skip<Ident>, ParserError> {
    if !take_words(parser, "after match skip") || take_words(parser, "past last row") {
        Ok(Skip::PastLastRow)
    } else if take_words(parser, "to next row") {
        Ok(Skip::ToNextRow)
    } else if take_words(parser, "to first") {
        parser.parse_identifier().map(Skip::ToFirst)
    } else if take_words(parser, "to last") || take_words(parser, "to") {
        parser.parse_identifier().map(Skip::ToLast)
    } else {
        parser.expected("PAST LAST ROW, TO NEXT ROW, TO FIRST or TO LAST", parser.peek_token())
    }
}

/// Reads a pattern from tokens whose signs have been split, since SQL's tokenizer joins some that a pattern does not.
struct PatternReader {
    /// Last first.
    tokens: Vec<TokenWithSpan>,
    depth: usize,
}

impl PatternReader {
    fn new(parser: &mut Parser) -> Result<Self, ParserError> {
        let mut tokens = vec![parser.expect_token(&Token::LParen)?];
        let mut depth = 1;
        while depth > 0 && parser.peek_token() != Token::EOF {
            let token = parser.next_token();
            depth += i32::from(token == Token::LParen) - i32::from(token == Token::RParen);
            match &token.token {
                // To the tokenizer, `$` is a letter.
                Token::Word(word) if word.quote_style.is_none() && word.value.contains('$') => {
                    tokens.push(TokenWithSpan::new(Token::Char('$'), token.span));
                }
                Token::Word(_) | Token::Number(..) => tokens.push(token),
                _ => tokens
                    .extend(token.to_string().chars().map(|sign| TokenWithSpan::new(Token::Char(sign), token.span))),
            }
        }
        tokens[0].token = Token::Char('(');
        tokens.reverse();
        Ok(Self { tokens, depth: 0 })
    }

    fn whole(mut self) -> Result<Pattern, ParserError> {
        self.primary()
    }

    fn sees(&self, signs: &str) -> bool {
        let mut next = self.tokens.iter().rev();
        signs.chars().all(|sign| next.next().is_some_and(|token| token.token == Token::Char(sign)))
    }

    fn take(&mut self, signs: &str) -> bool {
        let is_next = self.sees(signs);
        if is_next {
            self.tokens.truncate(self.tokens.len() - signs.len());
        }
        is_next
    }

    fn expect(&mut self, signs: &str) -> Result<(), ParserError> {
        if self.take(signs) { Ok(()) } else { Err(self.expected(signs)) }
    }

    fn expected(&self, wanted: &str) -> ParserError {
        let found = self.tokens.last().cloned().unwrap_or_else(TokenWithSpan::new_eof);
        ParserError::ParserError(format!("Expected: {wanted} in the pattern, found: {found}{}", found.span.start))
    }

    fn either(&mut self) -> Result<Pattern, ParserError> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(ParserError::RecursionLimitExceeded);
        }
        let mut choices = vec![self.sequence()?];
        while self.take("|") {
            choices.push(self.sequence()?);
        }
        self.depth -= 1;
        Ok(Pattern::Either(choices))
    }

    fn sequence(&mut self) -> Result<Pattern, ParserError> {
        let mut parts = Vec::new();
        while !["|", ")", ",", "-"].iter().any(|sign| self.sees(sign)) {
            let part = self.primary()?;
            parts.push(match self.quantifier()? {
                Some((min, max)) => Pattern::Repeat { body: Box::new(part), min, max, is_greedy: !self.take("?") },
                None => part,
            });
        }
        Ok(Pattern::Sequence(parts))
    }

    fn primary(&mut self) -> Result<Pattern, ParserError> {
        if self.take("(") {
            let group = self.either()?;
            return self.expect(")").map(|()| group);
        }
        if self.take("{-") {
            let excluded = self.either()?;
            return self.expect("-}").map(|()| Pattern::Excluded(Box::new(excluded)));
        }
        if self.sees("^") || self.sees("$") {
            return Err(self.expected("a variable, since a feed has no first or last row to anchor to,"));
        }
        let Some(TokenWithSpan { token: Token::Word(word), span }) = self.tokens.last().cloned() else {
            return Err(self.expected("a variable"));
        };
        self.tokens.pop();
        if !(word.value.eq_ignore_ascii_case("permute") && self.take("(")) {
            return Ok(Pattern::Variable(word.into_ident(span)));
        }
        let mut parts = vec![self.either()?];
        while self.take(",") {
            parts.push(self.either()?);
        }
        self.expect(")").map(|()| Pattern::Permute(parts))
    }

    fn quantifier(&mut self) -> Result<Option<(u64, Option<u64>)>, ParserError> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(sign) {
                return Ok(Some(bounds));
            }
        }
        if self.sees("{-") || !self.take("{") {
            return Ok(None);
        }
        let min = self.count();
        let max = if self.take(",") { self.count() } else { Some(min.ok_or_else(|| self.expected("a count"))?) };
        if max.is_some_and(|max| Some(max) < min) {
            return Err(self.expected("the smaller count first"));
        }
        self.expect("}").map(|()| Some((min.unwrap_or(0), max)))
    }

    fn count(&mut self) -> Option<u64> {
        let Token::Number(digits, _) = &self.tokens.last()?.token else { return None };
        let count = digits.parse().ok()?;
        self.tokens.pop();
        Some(count)
    }
}
