//! Rows that are read by the column, in runs, come out just as they do one at a time.
//!
//! A line that ends in a bare CR is never part of a run, so the same rows with those line ends are the reference.
#![allow(clippy::unwrap_used, reason = "these are parts of tests")]

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use citypro_formats::{Chunk, Refusal, StreamReader, read_bytes};
use citypro_model::Contract;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::support::contract;

const ODD_CELLS: &[&str] = &[
    "",
    " ",
    "NULL",
    "n/a",
    "-1",
    "-",
    "+7",
    " 12 ",
    "-0",
    "-0.0",
    "007",
    "1.234",
    "1,234",
    "0.125",
    "12,5",
    "1.234.567",
    "1.",
    ".5",
    "1e3",
    "1.2.3",
    "12:",
    "9007199254740993",
    "12345678901234567890",
    "0.1234567890123456789",
    "١٢٣",
    "é",
    "\u{a0}x\u{a0}",
    "a\"b",
    "\"",
    "a\\b",
    "\t",
    "Feature",
    "true",
    "c0",
    "2025-02-30T10:00:00Z",
    "2024-10-26 23:30:60",
    "2024-10-26 24:00:00",
    "2024-10-26 24:00:01",
    "2024-10-26 23:30:05,5",
    "2024-10-26 23:30:05 PM",
    "03/04/2025",
];

/// A field's settings, and how its cells are usually spelled in the row of a given number.
type Kind = (&'static str, fn(&mut StdRng, usize) -> String);

const KINDS: &[Kind] = &[
    ("type = 'text'", |dice, _| "x".repeat(dice.random_range(1..40))),
    ("type = 'text', allowed = ['F', 'P'], on_error = 'null'", |dice, _| pick(dice, &["F", "P", "Q"])),
    ("type = 'text', required = true, nulls = ['-']", |dice, _| pick(dice, &["a,b", "c;d", "word"])),
    ("type = 'int'", |dice, _| (dice.random::<i64>() >> dice.random_range(0..64)).to_string()),
    ("type = 'int', min = 0, max = 98, nulls = ['-1']", |dice, _| dice.random_range(-1..100).to_string()),
    ("type = 'float'", float),
    ("type = 'float'", |dice, row| if row % 50 == 9 { float(dice, row) } else { float(dice, row).replace('.', ",") }),
    ("type = 'float', decimal_mark = ','", float),
    ("type = 'float', max = 1000000", float),
    ("type = 'decimal', scale = 9", float),
    ("type = 'bool'", |dice, _| pick(dice, &["true", "false", "1", "no"])),
    ("type = 'point'", |dice, _| format!("POINT (35.{} 33.9)", dice.random_range(0..999))),
    ("type = 'timestamp', format = 'epoch_ms'", |dice, _| {
        (dice.random::<i64>() >> dice.random_range(10..40)).to_string()
    }),
    ("type = 'timestamp', format = 'epoch_s'", |dice, _| dice.random_range(0..300_000_000_000_i64).to_string()),
    ("type = 'timestamp'", |dice, _| {
        format!("1{}{}", dice.random_range(100_000_000..999_999_999), pick(dice, &["", "123"]))
    }),
    ("type = 'timestamp'", |dice, row| iso(dice, row) + &pick(dice, &["Z", "Z", "Z", "+02:00", "+02:30", "-0500", ""])),
    ("type = 'timestamp'", iso),
    ("type = 'timestamp', min = '2024-10-26T20:00:00Z', on_error = 'null'", iso),
    ("type = 'timestamp'", |dice, _| format!("{}/{}/2025", dice.random_range(1..29), dice.random_range(1..13))),
];

fn pick(dice: &mut StdRng, choices: &[&str]) -> String {
    (*choices.choose(dice).unwrap()).into()
}

fn float(dice: &mut StdRng, _: usize) -> String {
    let (number, places) =
        (dice.random_range(-1.0..1.0) * 10_f64.powi(dice.random_range(0..8)), dice.random_range(0..10));
    format!("{number:.places$}")
}

/// Some rows in each of several minutes, around the hour that Beirut's clocks showed twice.
fn iso(dice: &mut StdRng, row: usize) -> String {
    let minute = ["26T22:59", "26T23:00", "26T23:59", "26T23:01", "27T00:00", "26T23:58"][row / 9 % 6];
    let fraction = pick(dice, &["", ".5", ".123", ".123456789", "."]);
    format!("2024-10-{minute}:{:02}{fraction}", dice.random_range(0..60))
}

struct Table {
    contract: Contract,
    rows: Vec<Vec<String>>,
    /// The chance that any one thing is out of the ordinary.
    oddness: f64,
}

impl Table {
    fn random(dice: &mut StdRng) -> Self {
        let kinds: Vec<&Kind> = (0..dice.random_range(2..6)).map(|_| KINDS.choose(dice).unwrap()).collect();
        let fields = kinds.iter().enumerate().map(|(index, kind)| format!("{{ name = 'c{index}', {} }}", kind.0));
        // The last column is in the rows, and not always in the contract.
        let fields: Vec<_> = fields.take(kinds.len() - dice.random_range(0..2)).collect();
        let oddness = *[0.0, 0.003, 0.03].choose(dice).unwrap();
        let mut cell =
            |kind: &Kind, row| if dice.random_bool(oddness) { pick(dice, ODD_CELLS) } else { kind.1(dice, row) };
        let rows = (0..400).map(|row| kinds.iter().map(|kind| cell(kind, row)).collect()).collect();
        Self { contract: contract(&fields.join(", ")), rows, oddness }
    }

    fn csv(&self, dice: &mut StdRng) -> Vec<String> {
        let (delimiter, quoting) = (pick(dice, &[",", ";", "\t", "|"]), *[0.0, 0.1, 1.0].choose(dice).unwrap());
        let header = (0..self.rows[0].len()).map(|index| format!("c{index}")).collect::<Vec<_>>().join(&delimiter);
        let lines = self.rows.iter().map(|row| {
            let mut spell = |cell: &String| match cell.contains([',', ';', '\t', '"']) || dice.random_bool(quoting) {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell.clone(),
            };
            let line = row.iter().map(&mut spell).collect::<Vec<_>>().join(&delimiter);
            let odd = [
                &header,
                "",
                &delimiter.repeat(row.len() - 1),
                &format!("{line}{delimiter}x"),
                &format!(" {line} "),
                "x",
            ];
            if dice.random_bool(self.oddness) { pick(dice, &odd) } else { line }
        });
        std::iter::once(header.clone()).chain(lines).collect()
    }

    fn json(&self, dice: &mut StdRng) -> Vec<String> {
        const ODD_MEMBERS: &[&str] = &[
            r#""c0":null"#,
            r#""C1":1"#,
            r#""c\u0030":2"#,
            r#""type":"Feature""#,
            r#""type":"Call""#,
            r#""more":[1,{"a":"}"}]"#,
            r#""more":[1,}"#,
            r#""more":01"#,
            r#""more":1.e5"#,
            r#""more":-1E+5"#,
            r#""more":tru"#,
            "\"more\":\"\t\"",
            "",
            r#""more" : 1"#,
        ];
        let gap = pick(dice, &["", " "]);
        let mut line = |(number, row): (usize, &Vec<String>)| {
            let mut member = |(index, cell): (usize, &String)| {
                let is_bare = serde_json::from_str::<serde_json::Value>(cell).is_ok() && dice.random_bool(0.7);
                let value = if is_bare { cell.clone() } else { serde_json::Value::from(cell.as_str()).to_string() };
                format!("\"c{index}\":{gap}{value}")
            };
            let mut members: Vec<_> = row.iter().enumerate().map(&mut member).collect();
            // The first rows tell the format.
            if number > 2 && dice.random_bool(self.oddness * 5.0) {
                members.push(pick(dice, ODD_MEMBERS));
                members.shuffle(dice);
                members.truncate(members.len() - dice.random_range(0..2));
            }
            let ending = if number > 2 && dice.random_bool(self.oddness) {
                pick(dice, &["", "},", "}}", "} "])
            } else {
                "}".into()
            };
            format!("{{{}{ending}", members.join(&format!(",{gap}")))
        };
        self.rows.iter().enumerate().map(&mut line).collect()
    }
}

#[derive(Debug, PartialEq)]
struct Reading {
    rows: RecordBatch,
    lines: Vec<u64>,
    refused: Vec<Refusal>,
    ambiguous_times: u64,
    warnings: Vec<String>,
}

impl Reading {
    fn of(chunks: &[Chunk]) -> Self {
        Self {
            rows: concat_batches(chunks[0].rows.schema_ref(), chunks.iter().map(|chunk| &chunk.rows)).unwrap(),
            lines: chunks.iter().flat_map(|chunk| chunk.lines.clone()).collect(),
            refused: chunks.iter().flat_map(|chunk| chunk.refused.clone()).collect(),
            ambiguous_times: chunks.iter().map(|chunk| chunk.ambiguous_times).sum(),
            warnings: chunks.iter().flat_map(|chunk| chunk.warnings.clone()).collect(),
        }
    }
}

fn runs_agree_with_records(spell: fn(&Table, &mut StdRng) -> Vec<String>) {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..150 {
        let dice = &mut StdRng::seed_from_u64(seed);
        let table = Table::random(dice);
        let (lines, line_end, piece) = (spell(&table, dice), pick(dice, &["\n", "\r\n"]), dice.random_range(20..9_000));
        let [in_runs, in_records] = [line_end.as_str(), "\r"].map(|line_end| {
            let mut text: Vec<u8> = lines.iter().flat_map(|line| [line, line_end]).collect::<String>().into();
            let file = Reading::of(&read_bytes("input", &text, &table.contract, None).unwrap());
            // Rows that do not decode must agree too.
            text.iter_mut().filter(|byte| **byte == 0xa9).for_each(|byte| *byte = 0xff);
            let mut socket = StreamReader::new(&table.contract, None).unwrap();
            let chunks: Vec<_> = text.chunks(piece).map(|bytes| socket.push(bytes).unwrap()).collect();
            (file, Reading::of(&chunks))
        });
        assert_eq!(in_runs, in_records, "seed {seed}");
        (accepted, refused) = (accepted + in_runs.0.lines.len(), refused + in_runs.0.refused.len());
    }
    assert!(accepted > 30_000 && refused > 1_000, "only {accepted} accepted and {refused} refused rows were compared");
}

#[test]
fn runs_of_csv_agree_with_records() {
    runs_agree_with_records(Table::csv);
}

#[test]
fn runs_of_json_lines_agree_with_records() {
    runs_agree_with_records(Table::json);
}
