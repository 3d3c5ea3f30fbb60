//! Random rules, each with the same query in SQL that a batch engine takes.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

#[derive(Clone)]
pub struct Query {
    pub rule: String,
    pub batch: String,
}

impl Query {
    fn same(sql: impl Into<String>) -> Self {
        let rule = sql.into();
        Self { batch: rule.clone(), rule }
    }

    fn map(&self, wrap: impl Fn(&str) -> String) -> Self {
        Self { rule: wrap(&self.rule), batch: wrap(&self.batch) }
    }
}

pub fn one_of(dice: &mut StdRng, choices: &[&str]) -> String {
    choices.choose(dice).unwrap().to_string()
}

fn seconds(seconds: i64) -> String {
    format!("INTERVAL '{seconds}' SECOND")
}

pub fn condition(dice: &mut StdRng, of: &str) -> String {
    let n = dice.random_range(0..5);
    match dice.random_range(0..9) {
        0 => format!("{of}.x > {n}"),
        1 => format!("{of}.k IN ('p', 'r')"),
        2 => format!("{of}.v * 2 - {of}.x >= {n}"),
        3 => format!("NOT ({})", condition(dice, of)),
        4 => format!("({} OR {})", condition(dice, of), condition(dice, of)),
        5 => format!("({of}.x IS DISTINCT FROM {n})"),
        6 => format!("COALESCE({of}.x, 2) BETWEEN 1 AND {n} + 2"),
        _ => "TRUE".into(),
    }
}

pub fn aggregates(dice: &mut StdRng, suffix: &str) -> String {
    let mut choices = vec!["COUNT(*)", "COUNT(v)", "SUM(x)", "SUM(v)", "AVG(v)", "MIN(k)", "MAX(v)", "MIN(x)"];
    choices.extend(["MAX_BY(k, x)", "MIN_BY(v, k)", "MAX_BY(ts, v)"]);
    if suffix.is_empty() {
        choices.extend([
            "COUNT(DISTINCT x)",
            "SUM(DISTINCT x)",
            "STDDEV(v)",
            "VAR_POP(v)",
            "MEDIAN(v)",
            "MIN_BY(id, x) FILTER (WHERE v > 2)",
            "ST_Y(MAX_BY(place, x))",
            "SUM(v) FILTER (WHERE x > 2)",
        ]);
    }
    let chosen = choices.sample(dice, 3).zip(1..).map(|(call, number)| format!("{call} {suffix} AS m{number}"));
    chosen.collect::<Vec<_>>().join(", ")
}

pub fn look_up(dice: &mut StdRng) -> Query {
    let (kind, not) = (one_of(dice, &["JOIN", "LEFT JOIN"]), one_of(dice, &["", "NOT"]));
    let on = one_of(dice, &["t.k = a.k", "t.n > a.x", "t.k = a.k AND t.n <> a.x", "t.n = a.x + 1 AND a.v > 3"]);
    let filter = condition(dice, "a");
    Query::same(match dice.random_range(0..5) {
        0 => format!("SELECT a.id, t.k, t.n FROM a {kind} t ON {on} WHERE {filter}"),
        1 => format!("SELECT a.id, t.n FROM t RIGHT JOIN a ON {on} WHERE t.n IS NULL OR {filter}"),
        2 => format!("SELECT id FROM a WHERE {not} EXISTS (SELECT 1 FROM t WHERE {on}) OR {filter}"),
        3 => format!(
            "SELECT id FROM a WHERE k {not} IN (SELECT k FROM t WHERE n < {}) AND {filter}",
            dice.random_range(0..5)
        ),
        _ => format!(
            "SELECT k, CASE WHEN {filter} THEN v / 2 END AS w FROM a UNION ALL SELECT k, x AS w FROM b WHERE MOD(id, 2) = 0"
        ),
    })
}

/// The rows of `input` with `window_start` and `window_end`.
fn windowed(dice: &mut StdRng, input: &Query) -> Query {
    let (slide, Query { rule, batch }) = (dice.random_range(2..12), input);
    let bin = format!("date_bin({}, ts)", seconds(slide));
    match dice.random_range(0..3) {
        0 => Query {
            rule: format!("TUMBLE(({rule}), ts, {})", seconds(slide)),
            batch: format!(
                "(SELECT *, {bin} AS window_start, {bin} + {} AS window_end FROM ({batch}) WHERE ts IS NOT NULL)",
                seconds(slide)
            ),
        },
        1 => {
            let size =
                if dice.random_bool(0.5) { slide * dice.random_range(2..=3) } else { dice.random_range(1..3 * slide) };
            let backs = [0, 1, 2].map(|hops| format!("({})", seconds(hops * slide))).join(", ");
            Query {
                rule: format!("TABLE(HOP(TABLE ({rule}), DESCRIPTOR(ts), {}, {}))", seconds(slide), seconds(size)),
                batch: format!(
                    "(SELECT * FROM (SELECT i.*, {bin} - back AS window_start, {bin} - back + {} AS window_end
                      FROM ({batch}) AS i, (VALUES {backs}) AS hops(back)) WHERE ts < window_end)",
                    seconds(size)
                ),
            }
        }
        _ => {
            let gap = seconds(slide / 2);
            Query {
                rule: format!("TABLE(SESSION(TABLE ({rule}) PARTITION BY k, DESCRIPTOR(ts), {gap}))"),
                batch: format!(
                    "(SELECT *, MIN(ts) OVER (PARTITION BY k, session) AS window_start,
                                MAX(ts) OVER (PARTITION BY k, session) + {gap} AS window_end
                      FROM (SELECT *, SUM(opens) OVER (PARTITION BY k ORDER BY ts) AS session
                            FROM (SELECT *, CASE WHEN ts <= LAG(ts) OVER (PARTITION BY k ORDER BY ts) + {gap} THEN 0 ELSE 1 END AS opens
                                  FROM ({batch}) WHERE ts IS NOT NULL)))"
                ),
            }
        }
    }
}

fn grouped(dice: &mut StdRng, input: &Query) -> Query {
    let (rows, measures, filter) = (windowed(dice, input), aggregates(dice, ""), condition(dice, "w"));
    let keys =
        one_of(dice, &["k, window_start, window_end", "window_start, window_end", "k, window_start", "x, window_end"]);
    let having = one_of(dice, &["", "", "HAVING COUNT(*) > 1"]);
    rows.map(|rows| format!("SELECT {keys}, {measures} FROM {rows} AS w WHERE {filter} GROUP BY {keys} {having}"))
}

pub fn window(dice: &mut StdRng) -> Query {
    let input = Query::same(one_of(dice, &["SELECT * FROM a", "SELECT * FROM a UNION ALL SELECT * FROM b"]));
    if dice.random_bool(0.7) {
        return grouped(dice, &input);
    }
    let rank = one_of(
        dice,
        &[
            "ROW_NUMBER() OVER (PARTITION BY window_end ORDER BY COUNT(*) DESC, k)",
            "RANK() OVER (PARTITION BY window_start, window_end ORDER BY MAX(x))",
        ],
    );
    windowed(dice, &input).map(|rows| {
        format!(
            "SELECT * FROM (SELECT k, window_start, {rank} AS place, SUM(COUNT(*)) OVER (PARTITION BY window_end) AS total
                            FROM {rows} AS w GROUP BY k, window_start, window_end) WHERE place <= 2"
        )
    })
}

pub fn over(dice: &mut StdRng) -> Query {
    let partition =
        one_of(dice, &["PARTITION BY k", "PARTITION BY k, x > 2", "", "PARTITION BY date_trunc('minute', ts)"]);
    let (far, near) = (dice.random_range(2..9), dice.random_range(1..3));
    let (frame, counts_rows) = match dice.random_range(0..6) {
        0 => (format!("ROWS BETWEEN {far} PRECEDING AND CURRENT ROW"), true),
        1 => (format!("ROWS BETWEEN {far} PRECEDING AND {near} PRECEDING"), true),
        2 => (format!("RANGE BETWEEN {} PRECEDING AND {} PRECEDING", seconds(far), seconds(near)), false),
        3 => (String::new(), false),
        _ => (format!("RANGE BETWEEN {} PRECEDING AND CURRENT ROW", seconds(far)), false),
    };
    let (measures, filter) = (aggregates(dice, "OVER (@)"), condition(dice, "a"));
    let query = |ties: &str| {
        let measures =
            measures.replace('@', &format!("{partition} ORDER BY ts{} {frame}", if counts_rows { ties } else { "" }));
        let lag = format!("LAG(x, {near}, -1) OVER ({partition} ORDER BY ts{ties})");
        format!(
            "SELECT id, {measures}, {lag} AS earlier, DENSE_RANK() OVER ({partition} ORDER BY ts) AS nth FROM a WHERE {filter}"
        )
    };
    Query { rule: query(""), batch: query(", id") }
}

/// Rows leave `LEAD` out of order, and whatever reads them must still see them all.
pub fn lead(dice: &mut StdRng) -> Query {
    let partitions = ["PARTITION BY k", "PARTITION BY k, x > 2", "", "PARTITION BY k, date_trunc('minute', ts)"];
    let (first, second) = (one_of(dice, &partitions), one_of(dice, &partitions));
    let (rows, nulls) = (dice.random_range(0..4), one_of(dice, &["", "IGNORE NULLS"]));
    let rows = if nulls.is_empty() { rows } else { 1 };
    let query = |ties: &str| {
        format!(
            "SELECT id, ts, k, LEAD(x, {rows}) {nulls} OVER ({first} ORDER BY ts{ties}) AS x,
                    LEAD(v, 2, -1.0) OVER ({second} ORDER BY ts{ties}) + COUNT(*) OVER ({first} ORDER BY ts) AS v, place
             FROM a"
        )
    };
    let rows = Query { rule: query(""), batch: query(", id") };
    match dice.random_range(0..5) {
        0 => grouped(dice, &rows),
        1 => correlated(dice, &rows),
        2 => windowed(dice, &Query::same("SELECT * FROM a")).map(|rows| {
            format!(
                "SELECT k, window_end, LEAD(k) OVER (PARTITION BY window_end ORDER BY COUNT(*) DESC, k) AS runner_up,
                        LEAD(COUNT(*)) OVER (PARTITION BY k ORDER BY window_end) AS later
                 FROM {rows} AS w GROUP BY k, window_start, window_end"
            )
        }),
        _ => rows,
    }
}

/// A condition between `l` and `r` that bounds their times.
fn correlation(dice: &mut StdRng) -> String {
    let least = dice.random_range(-6..4);
    let greatest = least + dice.random_range(0..9);
    let bound = match dice.random_range(0..4) {
        0 => format!("r.ts > l.ts + {} AND l.ts > r.ts - {}", seconds(least), seconds(greatest + 2)),
        1 => format!("TIMESTAMPDIFF(SECOND, l.ts, r.ts) BETWEEN {least} AND {greatest}"),
        _ => format!("r.ts BETWEEN l.ts + {} AND l.ts + {}", seconds(least), seconds(greatest)),
    };
    let tie = one_of(
        dice,
        &["r.k = l.k", "r.k = l.k AND r.x >= l.x", "r.x = l.x - 1", "ST_DWithin(l.place, r.place, 250)", "TRUE"],
    );
    let side = one_of(dice, &["l", "r"]);
    format!("{bound} AND {tie} AND {}", condition(dice, &side))
}

/// A relation with the columns of a feed, drawn from `left` and a feed.
fn correlated(dice: &mut StdRng, left: &Query) -> Query {
    let (on, right) = (correlation(dice), one_of(dice, &["a", "b", "b"]));
    let columns = format!("r.id, {}.ts, l.k, r.x, l.v, l.place", one_of(dice, &["l", "r"]));
    let exists = format!("EXISTS (SELECT 1 FROM {right} AS r WHERE {on})");
    match dice.random_range(0..8) {
        7 => {
            let (found, unknown) = (format!("{on} AND r.x = l.x"), format!("{on} AND (r.x IS NULL OR l.x IS NULL)"));
            let none = |on| format!("NOT EXISTS (SELECT 1 FROM {right} AS r WHERE {on})");
            Query {
                rule: format!(
                    "SELECT l.* FROM ({}) AS l WHERE l.x NOT IN (SELECT r.x FROM {right} AS r WHERE {on})",
                    left.rule
                ),
                batch: format!("SELECT l.* FROM ({}) AS l WHERE {} AND {}", left.batch, none(found), none(unknown)),
            }
        }
        0 => left.map(|left| format!("SELECT {columns} FROM ({left}) AS l JOIN {right} AS r ON {on}")),
        1 => left.map(|left| format!("SELECT {columns} FROM ({left}) AS l, {right} AS r WHERE {on}")),
        2 => left.map(|left| format!("SELECT {columns} FROM ({left}) AS l LEFT JOIN {right} AS r ON {on}")),
        3 => left.map(|left| format!("SELECT l.* FROM ({left}) AS l WHERE NOT {exists}")),
        4 => left.map(|left| format!("SELECT l.* FROM ({left}) AS l WHERE {exists}")),
        5 => left.map(|left| format!("SELECT l.* FROM ({left}) AS l WHERE l.x = 1 OR NOT {exists}")),
        _ => {
            let (order, columns) = (one_of(dice, &[">=", ">"]), "r.id, l.ts, l.k, r.x, l.v, l.place");
            let Query { rule, batch } = left;
            Query {
                rule: format!(
                    "SELECT {columns} FROM ({rule}) AS l ASOF JOIN b AS r MATCH_CONDITION (l.ts {order} r.ts) ON l.k = r.k"
                ),
                batch: format!(
                    "SELECT {columns} FROM (SELECT *, ROW_NUMBER() OVER () AS nth FROM ({batch})) AS l
                     LEFT JOIN b AS r ON l.k = r.k AND l.ts {order} r.ts
                     QUALIFY ROW_NUMBER() OVER (PARTITION BY l.nth ORDER BY r.ts DESC, r.id DESC) = 1"
                ),
            }
        }
    }
}

pub fn join(dice: &mut StdRng) -> Query {
    correlated(dice, &Query::same("SELECT * FROM a"))
}

/// Watermarks must pass through each form for the one above it to be right.
pub fn stacked(dice: &mut StdRng) -> Query {
    let inner = if dice.random_bool(0.6) {
        join(dice)
    } else {
        let time =
            one_of(dice, &["window_start", "window_end", "MAX(ts)", "MIN(ts)", "window_end - INTERVAL '1' SECOND"]);
        windowed(dice, &Query::same("SELECT * FROM a")).map(|rows| {
            format!(
                "SELECT MIN(id) AS id, {time} AS ts, k, COUNT(*) AS x, SUM(v) AS v, ST_Point(180, 60) AS place
                 FROM {rows} AS w GROUP BY k, window_start, window_end"
            )
        })
    };
    if dice.random_bool(0.5) { grouped(dice, &inner) } else { correlated(dice, &inner) }
}
