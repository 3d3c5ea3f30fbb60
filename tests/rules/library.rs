//! The library of rules, and the examples in the reference, on the library's own rows.

use std::fs;
use std::path::PathBuf;

use super::{citypro, folder_with, repository};

fn files(folder: &str, extensions: &[&str]) -> Vec<(String, PathBuf)> {
    let paths = fs::read_dir(repository("examples/rules").join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let wanted = paths.filter(|path| extensions.iter().any(|extension| path.extension() == Some(extension.as_ref())));
    wanted.map(|path| (path.file_stem().unwrap().to_string_lossy().into(), path)).collect()
}

/// The header and then the sorted rows of the results that `rules[0]` gives.
fn replay(rules: &[PathBuf]) -> Vec<String> {
    let flags = |flag: &'static str, files: Vec<(String, PathBuf)>| {
        files.into_iter().map(move |(name, path)| format!("--{flag}={name}={}", path.display()))
    };
    let contracts = files("feeds", &["toml"]).into_iter().map(|(_, path)| format!("--contract={}", path.display()));
    let inputs = flags("input", files("feeds", &["csv"])).chain(flags("table", files("tables", &["csv", "geojson"])));
    let arguments: Vec<_> =
        rules.iter().map(|path| path.display().to_string()).chain(contracts).chain(inputs).collect();
    let run = citypro(&repository(""), "replay --strict --output csv", &arguments).succeeded();
    assert!(!run.report.contains("warning"), "{}", run.report);
    if rules.len() == 1 {
        return sorted(&run.rows);
    }
    let prefix = format!("{},", rules[0].file_stem().unwrap().display());
    let block = run.rows.split("\n\n").find(|block| block.contains(&prefix)).unwrap();
    sorted(&block.replace(&prefix, "").replace("_rule,", ""))
}

fn sorted(csv: &str) -> Vec<String> {
    let mut lines: Vec<String> = csv.lines().map(String::from).collect();
    lines.get_mut(1..).unwrap_or_default().sort();
    lines
}

#[test]
fn each_rule_of_the_library_finds_what_was_planted_for_it() {
    let (rules, index) = (files("", &["sql"]), fs::read_to_string(repository("examples/rules/README.md")).unwrap());
    assert!(rules.len() >= 15);
    for (name, path) in &rules {
        assert!(index.contains(&format!("({name}.sql)")), "`{name}` is not in the README");
        // It needs days of history, and has tests of its own.
        if name == "unusual_calls" {
            continue;
        }
        let sql = fs::read_to_string(path).unwrap();
        let read = rules.iter().filter(|(other, _)| sql.contains(&format!("FROM {other} "))).map(|(_, path)| path);
        let expected = fs::read_to_string(repository(&format!("examples/rules/expected/{name}.csv"))).unwrap();
        assert_eq!(replay(&[path].into_iter().chain(read).cloned().collect::<Vec<_>>()), sorted(&expected), "{name}");
    }
}

#[test]
fn each_example_in_the_reference_gives_the_rows_printed_under_it() {
    let page = fs::read_to_string(repository("docs/rules.md")).unwrap();
    let blocks: Vec<&str> = page.split("```").skip(1).step_by(2).collect();
    let examples: Vec<_> =
        blocks.iter().enumerate().filter_map(|(index, block)| Some((block.strip_prefix("sql\n")?, index))).collect();
    assert!(examples.len() >= 8);
    for (sql, index) in examples {
        let expected = blocks[index + 1].strip_prefix("csv\n").expect("an example is followed by its results");
        let folder = folder_with(&[("example.sql", sql)]);
        assert_eq!(replay(&[folder.path().join("example.sql")]), sorted(expected), "{sql}");
    }
}
