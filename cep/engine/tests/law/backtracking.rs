//! Random patterns, and the plainest matcher there is: try each way in order of preference, and take the first.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::world::{Event, SECOND, World};

const VARIABLES: [char; 3] = ['A', 'B', 'C'];

#[derive(Clone)]
enum Pattern {
    Variable(char),
    Then(Box<Pattern>, Box<Pattern>),
    Or(Box<Pattern>, Box<Pattern>),
    Permute(Box<Pattern>, Box<Pattern>),
    Repeat { body: Box<Pattern>, min: usize, max: usize, is_greedy: bool },
}

#[derive(Clone, Copy)]
enum Condition {
    Any,
    AtLeast(i64),
    Below(i64),
    Rises,
    AtLeastLastA,
    DiffersFromFirst,
    SumAtMost(i64),
    AtMostNext,
}

pub struct Case {
    pattern: Pattern,
    conditions: [Condition; 3],
    skip: &'static str,
    within: Option<i64>,
}

/// One attempt in one partition. `labels` are those of the rows from `start` on.
struct Search<'a> {
    case: &'a Case,
    rows: &'a [Event],
    start: usize,
    labels: Vec<char>,
}

impl Pattern {
    fn random(dice: &mut StdRng, depth: u32) -> Self {
        let choice = if depth == 0 { 0 } else { dice.random_range(1..9) };
        let mut part = || Box::new(Self::random(dice, depth - 1));
        match choice {
            0 | 1 => Self::Variable(*VARIABLES.choose(dice).unwrap()),
            2..=4 => Self::Then(part(), part()),
            5 => match (part(), part(), dice.random_bool(0.7)) {
                (first, second, true) => Self::Or(first, second),
                (first, second, false) => Self::Permute(first, second),
            },
            // The standard leaves repeats of an empty match open to more than one reading.
            _ => match part() {
                body if body.can_be_empty() => *body,
                body => {
                    let bounds = [(0, usize::MAX), (1, usize::MAX), (0, 1), (2, 3), (2, usize::MAX)];
                    let (min, max) = *bounds.choose(dice).unwrap();
                    Self::Repeat { body, min, max, is_greedy: dice.random_bool(0.6) }
                }
            },
        }
    }

    fn can_be_empty(&self) -> bool {
        match self {
            Self::Variable(_) => false,
            Self::Then(first, second) | Self::Permute(first, second) => first.can_be_empty() && second.can_be_empty(),
            Self::Or(first, second) => first.can_be_empty() || second.can_be_empty(),
            Self::Repeat { min, .. } => *min == 0,
        }
    }

    fn sql(&self) -> String {
        match self {
            Self::Variable(name) => name.to_string(),
            Self::Then(first, second) => format!("({} {})", first.sql(), second.sql()),
            Self::Or(first, second) => format!("({}|{})", first.sql(), second.sql()),
            Self::Permute(first, second) => format!("PERMUTE({}, {})", first.sql(), second.sql()),
            Self::Repeat { body, min, max, is_greedy } => {
                let quantifier = match (min, *max) {
                    (0, usize::MAX) => "*".into(),
                    (1, usize::MAX) => "+".into(),
                    (0, 1) => "?".into(),
                    (_, usize::MAX) => format!("{{{min},}}"),
                    _ => format!("{{{min},{max}}}"),
                };
                format!("({}{quantifier}{})", body.sql(), if *is_greedy { "" } else { "?" })
            }
        }
    }
}

impl Case {
    pub fn random(dice: &mut StdRng) -> Self {
        use Condition::*;
        let compares_rows = dice.random_bool(0.5);
        let conditions = VARIABLES.map(|_| {
            let n = dice.random_range(1..5);
            let choices =
                [Any, AtLeast(n), Below(n + 1), Rises, AtLeastLastA, DiffersFromFirst, SumAtMost(3 * n), AtMostNext];
            *choices[..if compares_rows { 8 } else { 4 }].choose(dice).unwrap()
        });
        let skip = *["PAST LAST ROW", "PAST LAST ROW", "TO NEXT ROW", "TO FIRST B", "TO LAST C"].choose(dice).unwrap();
        let within = dice.random_bool(0.4).then(|| dice.random_range(1..12));
        Self { pattern: Pattern::random(dice, 3), conditions, skip, within }
    }

    pub fn sql(&self) -> String {
        let definitions = VARIABLES.iter().zip(self.conditions).map(|(name, condition)| match condition {
            Condition::Any => format!("{name} AS TRUE"),
            Condition::AtLeast(n) => format!("{name} AS {name}.x >= {n}"),
            Condition::Below(n) => format!("{name} AS x < {n}"),
            Condition::Rises => format!("{name} AS {name}.x > PREV({name}.x)"),
            Condition::AtMostNext => format!("{name} AS x <= NEXT({name}.x)"),
            Condition::AtLeastLastA => format!("{name} AS A.x IS NULL OR {name}.x >= LAST(A.x)"),
            Condition::DiffersFromFirst => format!("{name} AS COUNT(*) = 1 OR ABS({name}.x - FIRST(x)) > 0"),
            Condition::SumAtMost(n) => format!("{name} AS SUM({name}.x) <= {n}"),
        });
        let within = self.within.map(|seconds| format!("WITHIN INTERVAL '{seconds}' SECOND")).unwrap_or_default();
        // A repeat of none puts every variable in the pattern, so that any may be named.
        format!(
            "SELECT * FROM a MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
               MEASURES MATCH_NUMBER() AS nth, FIRST(id) AS first_id, LISTAGG(CLASSIFIER(), '') AS labels, NEXT(id) AS next_id,
                 SUM(MATCH_NUMBER()) FILTER (WHERE CLASSIFIER() <> 'B') AS weight, MAX_BY(CLASSIFIER(), id) AS top_label
               AFTER MATCH SKIP {} PATTERN ({} (A B C){{0}}) {within} DEFINE {})",
            self.skip,
            self.pattern.sql(),
            definitions.collect::<Vec<_>>().join(", ")
        )
    }

    pub fn answer(&self, world: &World) -> Vec<String> {
        let (mut events, mut results) = (world.events("a"), Vec::new());
        events.sort_by_key(|event| (event.k, event.ts, event.id));
        for rows in events.chunk_by(|a, b| a.k == b.k) {
            let (mut start, mut matches) = (0, 0);
            while start < rows.len() {
                let mut search = Search { case: self, rows, start, labels: Vec::new() };
                if !search.matches(&self.pattern, &mut |_| true) {
                    start += 1;
                    continue;
                }
                matches += 1;
                let labels: String = search.labels.iter().collect();
                let id = |index: usize| {
                    rows.get(index).filter(|_| !labels.is_empty()).map_or(String::new(), |row| row.id.to_string())
                };
                let weight = Some(matches * labels.matches(['A', 'C']).count()).filter(|weight| *weight > 0);
                results.push(format!(
                    "{},{matches},{},{labels},{},{},{}",
                    rows[0].k.unwrap_or(""),
                    id(start),
                    id(start + labels.len()),
                    weight.map_or(String::new(), |weight| weight.to_string()),
                    String::from_iter(
                        labels.chars().zip(&rows[start..]).max_by_key(|(_, row)| row.id).map(|top| top.0)
                    )
                ));
                let skipped = match self.skip {
                    "PAST LAST ROW" => Some(labels.len()),
                    "TO FIRST B" => labels.find('B'),
                    "TO LAST C" => labels.rfind('C'),
                    _ => None,
                };
                start += skipped.unwrap_or(1).max(1);
            }
        }
        results.sort();
        results
    }
}

impl Search<'_> {
    /// Whether `pattern` and then `rest` match from here. On failure the labels are left as they were.
    fn matches(&mut self, pattern: &Pattern, rest: &mut dyn FnMut(&mut Self) -> bool) -> bool {
        match pattern {
            Pattern::Variable(name) => {
                self.labels.push(*name);
                let is_match = self.last_row_fits() && rest(self);
                self.labels.truncate(self.labels.len() - usize::from(!is_match));
                is_match
            }
            Pattern::Then(first, second) => self.matches(first, &mut |search| search.matches(second, rest)),
            Pattern::Or(first, second) => self.matches(first, rest) || self.matches(second, rest),
            Pattern::Permute(first, second) => {
                self.matches(&Pattern::Then(first.clone(), second.clone()), rest)
                    || self.matches(&Pattern::Then(second.clone(), first.clone()), rest)
            }
            Pattern::Repeat { body, min, max, is_greedy } => {
                let fewer = Pattern::Repeat {
                    body: body.clone(),
                    min: min.saturating_sub(1),
                    max: max.saturating_sub(1),
                    is_greedy: *is_greedy,
                };
                (*min == 0 && !is_greedy && rest(self))
                    || (*max > 0 && self.matches(body, &mut |search| search.matches(&fewer, rest)))
                    || (*min == 0 && *is_greedy && rest(self))
            }
        }
    }

    fn last_row_fits(&self) -> bool {
        let (index, name) = (self.start + self.labels.len() - 1, *self.labels.last().unwrap());
        let (Some(row), first) = (self.rows.get(index), &self.rows[self.start]) else { return false };
        let of = |wanted: char| {
            self.labels
                .iter()
                .zip(&self.rows[self.start..])
                .filter(move |(label, _)| **label == wanted)
                .map(|(_, row)| row.x)
        };
        let compare = |other: Option<i64>, holds: fn(&i64, &i64) -> bool| {
            row.x.zip(other).is_some_and(|(x, other)| holds(&x, &other))
        };
        let fits = match self.case.conditions[VARIABLES.iter().position(|variable| *variable == name).unwrap()] {
            Condition::Any => true,
            Condition::AtLeast(n) => compare(Some(n), i64::ge),
            Condition::Below(n) => compare(Some(n), i64::lt),
            Condition::Rises => index > 0 && compare(self.rows[index - 1].x, i64::gt),
            Condition::AtMostNext => compare(self.rows.get(index + 1).and_then(|next| next.x), i64::le),
            Condition::AtLeastLastA => of('A').next_back().flatten().is_none_or(|last| compare(Some(last), i64::ge)),
            Condition::DiffersFromFirst => index == self.start || compare(first.x, i64::ne),
            Condition::SumAtMost(n) => of(name).flatten().reduce(|sum, x| sum + x).is_some_and(|sum| sum <= n),
        };
        fits && self.case.within.is_none_or(|seconds| row.ts - first.ts < seconds * SECOND)
    }
}
