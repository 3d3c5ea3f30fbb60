//! Rules that mean something else in Flink's own SQL, over rows that are made to show it: ties, nulls, extremes, times
//! a microsecond off a boundary and on both sides of 1970, out of order and from two edges.

use citypro_engine::{Catalog, Plan};
use citypro_model::Contract;
use citypro_model::time::{MICROS_PER_SECOND, Watermark, instant};
use futures::StreamExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::trial::{AT_ONCE, Arrival, Flink, Verdict};

const TEXTS: [&str; 10] = [
    "plain",
    "it's",
    "\"; DROP --",
    "back\\slash\\u0041",
    "50%_",
    "two\nlines",
    "İstanbul ß",
    "😀 x",
    "\u{ff5e}",
    "%s $1 */",
];
const PAIRS: &str = "y.at BETWEEN x.at - INTERVAL '1' SECOND AND x.at + INTERVAL '2' SECOND";
const TOTALS: &str = "COUNT(*) AS size, COUNT(DISTINCT s) AS texts, SUM(id) AS ids, SUM(f) AS total, AVG(id) AS mean, MIN(s) AS least,
    MAX(f) AS most, MIN(n) AS lowest, STDDEV(f) AS spread, VAR_POP(f) AS variance, FIRST_VALUE(s) AS opening, LAST_VALUE(place) AS closing";
const LETTERS: &str = "A AS letter = 'a', B AS letter = 'b', C AS letter = 'c'";

fn contract(feed: &str) -> Contract {
    let kinds = [
        ("at", "timestamp"),
        ("id", "int"),
        ("k", "text"),
        ("n", "int"),
        ("f", "float"),
        ("s", "text"),
        ("letter", "text"),
    ];
    let fields = kinds.map(|(name, kind)| format!("{{ name = '{name}', type = '{kind}' }}")).join(", ");
    let place = "{ name = 'place', type = 'point', from = ['lon', 'lat'] }";
    Contract::parse(&format!("feed = '{feed}'\ntime = 'at'\nfields = [{fields}, {place}]")).unwrap()
}

fn plan(sql: &str) -> Plan {
    let mut catalog = Catalog::default();
    ["a", "b"].into_iter().for_each(|feed| citypro_runner::catalog::add_contract(&mut catalog, &contract(feed)));
    citypro_engine::compile(sql, &catalog).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn arrivals() -> Vec<Arrival> {
    const ROWS: u64 = 8;
    const SECONDS: i64 = 8;
    let (mut random, mut arrivals) = (StdRng::seed_from_u64(10), Vec::new());
    for round in 0..80_i64 {
        let floor = (round * SECONDS - 300) * MICROS_PER_SECOND;
        for (feed, edge) in [("a", "south@1"), ("b", "east@1"), ("a", "north@1")] {
            let rows = (0..ROWS).map(|_| {
                let at = floor + random.random_range(0..SECONDS * 3 / 2) * MICROS_PER_SECOND + [0, 0, 0, 1, 999_999_i64].choose(&mut random).unwrap();
                let mut row = json!({
                    "at": instant(at), "id": random.random_range(0..1000), "f": f64::from(random.random_range(-30..30)) / 7.0,
                    "k": (["p", "q"].choose(&mut random)), "s": TEXTS.choose(&mut random), "letter": (["a", "b", "b", "c"].choose(&mut random)),
                    "n": ([0, 1, -1, 7, -7, 3, 2, 5, i64::MAX, i64::MIN].choose(&mut random)),
                    "lon": 35.0 + random.random_range(0.0..0.01), "lat": 33.0 + random.random_range(0.0..0.01),
                });
                row[*["k", "n", "f", "s", "lon", "none", "none", "none"].choose(&mut random).unwrap()] = json!(null);
                if row["lon"].is_null() {
                    row["lat"] = json!(null);
                }
                format!("{row}\n")
            });
            let batch = citypro_formats::read_bytes("rows", String::from_iter(rows).as_bytes(), &contract(feed), None)
                .unwrap()
                .remove(0)
                .rows;
            assert_eq!(batch.num_rows() as u64, ROWS);
            let (first_sequence, watermark) = (
                round.cast_unsigned() * ROWS,
                if edge == "south@1" { floor } else { floor + SECONDS * MICROS_PER_SECOND },
            );
            arrivals.push(Arrival {
                feed: feed.into(),
                edge,
                first_sequence,
                batch,
                timeliness: None,
                watermark: Watermark::at(watermark),
            });
        }
    }
    arrivals
}

/// One rule of many patterns, since planning a job costs more than running it.
fn patterns(clauses: &[&str]) -> String {
    let select = |clause: &&str| {
        let defined = LETTERS.split(", ").filter(|letter| {
            clause.rsplit("PATTERN").next().unwrap().split("WITHIN").next().unwrap().contains(&letter[..1])
        });
        format!(
            "SELECT * FROM a MATCH_RECOGNIZE (PARTITION BY k ORDER BY at MEASURES COUNT(*) AS size, FIRST(id, 1) AS second_id,
             LAST(A.s) AS text, SUM(f) AS total {clause} DEFINE {})",
            Vec::from_iter(defined).join(", ")
        )
    };
    Vec::from_iter(clauses.iter().map(select)).join(" UNION ALL ")
}

fn accepted() -> Vec<(&'static str, String)> {
    let quoted = TEXTS.map(|text| format!("'{}'", text.replace('\'', "''")));
    let grouped = |windows: &str, keys: &str| {
        format!("SELECT {keys} window_start, {TOTALS} FROM {windows} GROUP BY {keys} window_start, window_end")
    };
    vec![
        ("arithmetic", "SELECT n + id AS a, n / 2 AS b, n % 3 AS c, ABS(n) AS d, CASE WHEN n <> 0 THEN id / n END AS e, -f AS g, f / id AS h,
            CAST(f AS BIGINT) AS i, FLOOR(f) AS j, CEIL(f) AS l, SQRT(ABS(f)) AS m, f * 1e308 * 2 AS o, EXTRACT(HOUR FROM at) AS p,
            EXTRACT(DOW FROM at) AS q, EXTRACT(MINUTE FROM at) AS r, at + INTERVAL '1' DAY AS t, place FROM a WHERE n = 0 OR 10 / n <> 1".into()),
        ("faults", "SELECT n % -1 AS a, n / -1 AS b FROM a UNION ALL SELECT n % (id % 3), n * 2 FROM a UNION ALL SELECT CAST(f * 4e18 AS BIGINT), CAST(SQRT(f) AS BIGINT) FROM a".into()),
        ("text", format!(
            "SELECT UPPER(s) AS a, LOWER(s) AS b, CHAR_LENGTH(s) AS c, SUBSTRING(s FROM 0 FOR 3) AS d, SUBSTRING(s FROM 2) AS e, s < '😀' AS g,
             s LIKE '_ x' AS h, s LIKE '%o_l%s' AS i, s LIKE '50\\%\\_' AS j, s LIKE k || '%' AS l, s || {} AS m, CAST(n AS VARCHAR) AS o,
             CASE WHEN f > 0 THEN 'up' ELSE 'down' END AS p, s IS DISTINCT FROM 'plain' AS q, NULLIF(k, 'p') AS r FROM a WHERE s IN ({}) OR s IS NULL",
            quoted.join(" || "), quoted[1..].join(", "))),
        ("tumble", grouped("TUMBLE(a, at, INTERVAL '10' SECOND, INTERVAL '3' SECOND)", "k,")),
        ("hop", grouped("HOP(a, at, INTERVAL '5' SECOND, INTERVAL '15' SECOND) WHERE id > 100", "k,")),
        ("session", grouped("SESSION(a PARTITION BY k, at, INTERVAL '2' SECOND)", "k,")),
        ("one session", grouped("SESSION(b, at, INTERVAL '2' SECOND)", "")),
        ("overflow", "SELECT SUM(n) AS total FROM TUMBLE(a, at, INTERVAL '3' SECOND) GROUP BY window_end".into()),
        ("long window", "SELECT COUNT(*) AS size FROM TUMBLE(a, at, INTERVAL '400' DAY) GROUP BY window_end".into()),
        ("left join", format!("SELECT x.id, y.id AS other, y.place FROM a AS x LEFT JOIN b AS y ON x.k = y.k AND {PAIRS} AND x.id / y.n > 20")),
        ("near", format!("SELECT x.id, y.id AS other FROM a AS x JOIN b AS y ON {PAIRS} AND ST_DWithin(x.place, y.place, 300)")),
        ("same instant", "SELECT x.id, y.id AS other FROM a AS x JOIN b AS y ON x.at = y.at".into()),
        ("absence", "SELECT id FROM a AS x WHERE NOT EXISTS (SELECT 1 FROM a AS y WHERE y.k = x.k AND y.at > x.at AND y.at <= x.at + INTERVAL '1' SECOND)".into()),
        ("nothing before", "SELECT id FROM a AS x WHERE NOT EXISTS (SELECT 1 FROM b AS y WHERE y.k = x.k
            AND y.at BETWEEN x.at - INTERVAL '5' SECOND AND x.at - INTERVAL '2' SECOND)".into()),
        ("window over join", format!(
            "CREATE VIEW v AS SELECT x.*, y.at AS answered FROM a AS x LEFT JOIN b AS y ON x.k = y.k AND {PAIRS}; {} UNION ALL {}",
            grouped("TUMBLE(v, at, INTERVAL '7' SECOND)", ""), grouped("TUMBLE(v, answered, INTERVAL '7' SECOND)", ""))),
        ("repeats", patterns(&["PATTERN (A B* C)", "PATTERN (A+ B? C)", "PATTERN (A{2,} B{1,2} C)", "PATTERN (A B{0,2} C{2})", "PATTERN (B{2} A* C)"])),
        ("reluctance", patterns(&["PATTERN (A X*? C B)", "PATTERN (A X?? B)", "PATTERN (A B+ C X{1,3}? Y)", "PATTERN (A X+? C) WITHIN INTERVAL '2' SECOND"])),
        ("skips", patterns(&[
            "AFTER MATCH SKIP TO NEXT ROW PATTERN (A X*? C) WITHIN INTERVAL '3' SECOND",
            "AFTER MATCH SKIP TO NEXT ROW PATTERN (B+ A X) WITHIN INTERVAL '30' DAY",
            "AFTER MATCH SKIP TO FIRST B PATTERN (X B+ A)",
            "AFTER MATCH SKIP TO LAST X PATTERN (A X{2,}? C)",
        ])),
        ("rows compared", "CREATE VIEW v AS SELECT * FROM a UNION ALL SELECT * FROM b; SELECT * FROM v MATCH_RECOGNIZE (ORDER BY at
            MEASURES A.id AS id, AVG(B.f) AS mean, SUM(n) AS total, LAST(id, 1) AS earlier PATTERN (A B{2} C)
            DEFINE B AS B.f > A.f, C AS C.id + FIRST(B.n) > LAST(B.id) OR C.s < A.s)".into()),
    ]
}

async fn all_agree(flink: &Flink, rules: Vec<(&str, String)>) {
    let (arrivals, count) = (&arrivals(), rules.len());
    let trials = rules.into_iter().map(async |(name, sql)| match flink.try_rule(&plan(&sql), arrivals).await {
        Ok(Verdict::Agreed(rows)) if !rows.is_empty() => Ok(rows.len()),
        Ok(Verdict::Agreed(_)) => Err(format!("{name}: no results")),
        Ok(Verdict::Refused(reason)) => Err(format!("{name}: refused, since {reason}")),
        Err(error) => Err(format!("{name}: {error:#}")),
    });
    let outcomes: Vec<_> = futures::stream::iter(trials).buffered(AT_ONCE).collect().await;
    let wrong = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.clone().err()));
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    let results: usize = outcomes.iter().flatten().sum();
    println!(
        "{}: {count} rules gave the native engine's {results} results, to the bit",
        flink.session.hello.description
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java"]
async fn a_rule_means_the_same_on_flink_or_is_refused() {
    let flink = Flink::start(&[]).await;
    for (sql, cause) in [
        (patterns(&["PATTERN (A X* C)"]), "does not backtrack"),
        (patterns(&["PATTERN (A X*? B+ C)"]), "does not backtrack"),
        (patterns(&["PATTERN (A B+)"]), "ends in a repeat"),
        (patterns(&["PATTERN (B? A)"]), "may be left out"),
        (patterns(&["AFTER MATCH SKIP TO B PATTERN (A B* C)"]), "skipping"),
        ("SELECT f FROM TUMBLE(a, at, INTERVAL '1' SECOND) GROUP BY f, window_end".into(), "cannot be a key"),
    ] {
        let reason = flink.accept(&plan(&sql)).await.unwrap_err();
        assert!(reason.contains(cause), "{sql}: {reason}");
    }
    all_agree(&flink, accepted()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java"]
async fn an_existing_cluster_runs_rules_too_and_in_parallel() {
    let cluster = citypro_testing::setting("CITYPRO_TEST_FLINK");
    let rules = accepted().into_iter().filter(|(name, _)| ["hop", "left join", "skips"].contains(name));
    all_agree(&Flink::start(&["--cluster", &cluster, "--set", "parallelism.default=2"]).await, rules.collect()).await;
}
