//! Rules to start from, written for one of the city's own feeds.

use citypro_model::api::CatalogTable;

use crate::query::quoted;

/// Each one's name and SQL. A word in braces stands for the feed, or for one of its fields.
pub const TEMPLATES: [(&str, &str); 6] = [
    ("A row matches", "SELECT *\nFROM {feed}\nWHERE {key} = 'a value'"),
    (
        "Many in a short time",
        "SELECT {key}, window_end, COUNT(*) AS how_many\nFROM TUMBLE({feed}, {time}, INTERVAL '5' MINUTE)\n\
         GROUP BY {key}, window_start, window_end\nHAVING COUNT(*) >= 10",
    ),
    (
        "Two close in time and place",
        "SELECT a.{key}, a.{time}, b.{key} AS other, b.{place}\nFROM {feed} AS a JOIN {feed} AS b\n  \
         ON b.{time} > a.{time} AND b.{time} <= a.{time} + INTERVAL '10' MINUTE\n  AND ST_DWithin(a.{place}, b.{place}, 200)",
    ),
    (
        "Something does not follow",
        "SELECT a.{key}, a.{time}\nFROM {feed} AS a\nWHERE NOT EXISTS (\n  SELECT 1 FROM {feed} AS b\n  \
         WHERE b.{key} = a.{key} AND b.{time} > a.{time} AND b.{time} <= a.{time} + INTERVAL '10' MINUTE\n)",
    ),
    (
        "Three in a row",
        "SELECT *\nFROM {feed} MATCH_RECOGNIZE (\n  PARTITION BY {key} ORDER BY {time}\n  MEASURES FIRST(a.{time}) AS began\n  \
         PATTERN (a{3}) WITHIN INTERVAL '1' MINUTE\n  DEFINE a AS TRUE\n)",
    ),
    (
        "Inside a zone",
        "SELECT f.*, z.name AS zone\nFROM {feed} AS f JOIN {zones} AS z ON ST_Contains(z.geometry, f.{place})",
    ),
];

pub fn fill(template: &str, feed: &CatalogTable, zones: Option<&CatalogTable>) -> String {
    let of_kind = |kind: &'static str| {
        feed.fields
            .iter()
            .filter(move |field| field.kind == kind && field.pseudonym.is_none())
            .map(|field| field.name.as_str())
    };
    let names = [
        ("{feed}", Some(feed.name.as_str())),
        ("{time}", feed.time.as_deref()),
        // An id differs in every row, so it makes a poor example of something to group by.
        ("{key}", of_kind("text").find(|name| *name != "id" && !name.ends_with("_id")).or(of_kind("text").next())),
        ("{place}", of_kind("point").next()),
        ("{zones}", zones.map(|table| table.name.as_str())),
    ];
    names.into_iter().fold(template.to_owned(), |sql, (word, name)| {
        sql.replace(word, &quoted(name.unwrap_or(word.trim_matches(['{', '}']))))
    })
}
