//! One pass over the tokens, which bounds their nesting and lifts out the clauses that are parsed here.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Word};

use super::{INTERNAL_QUOTE, Lifted, StateKind, WindowKind, is_word, parse_all, pattern, state, window};
use crate::RuleError;
use crate::limits::{MAX_NESTING, MAX_RUN_OF_TOKENS};

/// The tokens since a bracket that is still open.
#[derive(Default)]
struct Group {
    /// The index of the bracket.
    opening: usize,
    /// Where the latest table of a `FROM` clause starts, while in one.
    table_start: Option<usize>,
    tokens_since_comma: usize,
    /// These are the arguments of a window, which start with a table.
    is_window: bool,
}

#[derive(Default)]
struct Lifter {
    kept: Vec<TokenWithSpan>,
    lifted: Vec<Lifted>,
    group: Group,
    outer_groups: Vec<Group>,
}

pub fn lift(tokens: Vec<TokenWithSpan>) -> Result<(Vec<TokenWithSpan>, Vec<Lifted>), RuleError> {
    let mut lifter = Lifter::default();
    for token in tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        lifter.take(token)?;
    }
    if !lifter.outer_groups.is_empty() {
        return Err(RuleError::at(
            lifter.kept[lifter.group.opening].span,
            "syntax error: this bracket is never closed",
        ));
    }
    Ok((lifter.kept, lifter.lifted))
}

impl Lifter {
    fn take(&mut self, token: TokenWithSpan) -> Result<(), RuleError> {
        let (index, span) = (self.kept.len(), token.span);
        self.group.tokens_since_comma += 1;
        if self.group.tokens_since_comma > MAX_RUN_OF_TOKENS {
            let message = format!("the expression is longer than {MAX_RUN_OF_TOKENS} words and signs");
            return Err(RuleError::at(span, message).suggest("use IN with a list or a reference table"));
        }
        let is_any_of = |words: &[&str]| words.iter().any(|word| is_word(&token.token, word));
        match token.token {
            Token::LParen => self.open(index, span)?,
            Token::Comma | Token::SemiColon => {
                self.group.tokens_since_comma = 0;
                self.group.table_start = self.group.table_start.map(|_| index + 1);
            }
            Token::Char(sign) if !sign.is_ascii() => {
                let message = format!("syntax error: `{sign}` (U+{:04X}) means nothing in SQL", u32::from(sign));
                return Err(RuleError::at(span, message).suggest("quote text with a plain ', and type signs as ASCII"));
            }
            // Every ASOF join is a left one, so saying so changes nothing.
            _ if is_any_of(&["left"]) && self.kept.last().is_some_and(|earlier| is_word(&earlier.token, "asof")) => {
                return Ok(());
            }
            // The parser would take the last of these for a name, and report that.
            _ if self.kept.iter().rev().take_while(|earlier| is_word(&earlier.token, "not")).count() > MAX_NESTING => {
                return Err(RuleError::at(span, "the rule is nested too deeply"));
            }
            _ if is_any_of(&["from", "join"]) => self.group.table_start = Some(index + 1),
            _ if is_any_of(&["select", "where", "group", "having", "order", "window"]) => self.group.table_start = None,
            _ => {}
        }
        let closes = token.token == Token::RParen;
        self.kept.push(token);
        if closes { self.close(span) } else { Ok(()) }
    }

    fn open(&mut self, opening: usize, span: Span) -> Result<(), RuleError> {
        if self.outer_groups.len() == MAX_NESTING {
            let message = format!("brackets are nested more than {MAX_NESTING} deep");
            return Err(RuleError::at(span, message).suggest("split the rule into views"));
        }
        let holds_table = opening > 0 && is_word(&self.kept[opening - 1].token, "table");
        let table = self.group.table_start.filter(|start| start + 1 == opening);
        let is_window = table.is_some_and(|name| WindowKind::named(&self.kept[name].token).is_some());
        let group =
            Group { opening, table_start: holds_table.then_some(opening + 1), tokens_since_comma: 0, is_window };
        self.outer_groups.push(std::mem::replace(&mut self.group, group));
        Ok(())
    }

    fn close(&mut self, span: Span) -> Result<(), RuleError> {
        let outer =
            self.outer_groups.pop().ok_or_else(|| RuleError::at(span, "syntax error: this bracket closes nothing"))?;
        let opening = std::mem::replace(&mut self.group, outer).opening;
        let Some(name_index) = opening.checked_sub(1) else { return Ok(()) };
        let is_windowed = self.group.is_window && StateKind::named(&self.kept[name_index].token).is_some();
        let Some(start) = is_windowed.then_some(name_index).or(self.group.table_start) else { return Ok(()) };
        let TokenWithSpan { token: name, span } = self.kept[name_index].clone();

        let lifted = if is_word(&name, "match_recognize") && start < name_index {
            let tokens = pattern::fuse_semantics(self.kept.split_off(start));
            Lifted::Pattern(Box::new(parse_all(tokens, span, |parser| pattern::recognition(parser, span))?))
        } else if let Some(kind) = WindowKind::named(&name).filter(|_| start == name_index) {
            let tokens = self.kept.split_off(start);
            Lifted::Window(Box::new(parse_all(tokens, span, |parser| window::call(parser, kind))?))
        } else if let Some(kind) = StateKind::named(&name).filter(|_| start == name_index) {
            Lifted::State(parse_all(self.kept.split_off(start), span, |parser| state::call(parser, kind))?)
        } else {
            if let [_, _, inner, _] = &self.kept[name_index..]
                && is_word(&name, "table")
                && matches!(&inner.token, Token::Word(word) if word.quote_style == Some(INTERNAL_QUOTE))
            {
                let marker = inner.clone();
                self.kept.truncate(name_index);
                self.kept.push(marker);
            }
            return Ok(());
        };
        let value = self.lifted.len().to_string();
        let marker = Word { value, quote_style: Some(INTERNAL_QUOTE), keyword: Keyword::NoKeyword };
        self.kept.push(TokenWithSpan::new(Token::Word(marker), span));
        self.lifted.push(lifted);
        Ok(())
    }
}
