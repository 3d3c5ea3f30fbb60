//! Settings from flags, the environment and a file, in that order of precedence.
//!
//! They are for every command that has `--data`. The flag `--tls-key` is also `CITYPRO_TLS_KEY`, and the key `tls-key`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use citypro_model::name::did_you_mean;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};
use serde_json::Value;

use crate::failure::Failure;

const FILE: &str = "config";
const LOG_FORMAT: &str = "log-format";
const HEADING: &str = "Settings";

fn takes_settings(command: &Command) -> bool {
    command.get_arguments().any(|flag| flag.get_long() == Some("data"))
}

/// Adds the flags and the variables to each command that takes settings.
pub fn with_settings(command: Command) -> Command {
    let command = command.mut_subcommands(with_settings);
    if !takes_settings(&command) {
        return command;
    }
    let file = Arg::new(FILE).long(FILE).value_name("FILE").value_parser(value_parser!(PathBuf));
    let log_format = Arg::new(LOG_FORMAT).long(LOG_FORMAT).value_name("FORMAT").value_parser(["text", "json"]);
    let command = command
        .arg(file.help("A TOML file whose keys are these flags. Flags and variables outrank it").help_heading(HEADING))
        .arg(log_format.default_value("text").help("How to write the log, on standard error").help_heading(HEADING));
    command.mut_args(|flag| match flag.get_long().filter(|_| flag.get_env().is_none()) {
        Some(long) => {
            let variable = format!("CITYPRO_{}", long.to_uppercase().replace('-', "_"));
            flag.env(&*variable.leak())
        }
        None => flag,
    })
}

/// Exits, as clap does, on `--help` or a wrong call.
pub fn parse(command: Command) -> Result<ArgMatches, Failure> {
    let mut words = Vec::from_iter(std::env::args_os());
    // What is required may yet come from the file.
    let Ok(given) = command.clone().ignore_errors(true).try_get_matches() else { return Ok(command.get_matches()) };
    let root = command.clone();
    let (chosen, given) = innermost(&root, &given);
    let Ok(Some(file)) = given.try_get_one::<PathBuf>(FILE) else { return Ok(command.get_matches()) };

    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, flags_in(file, &root, chosen, given)?);
    Ok(command.try_get_matches_from(words).unwrap_or_else(|error| {
        if error.use_stderr() {
            eprintln!("With the settings in {}:", file.display());
        }
        error.exit()
    }))
}

pub fn wants_json_log(matches: &ArgMatches) -> bool {
    let own = matches.try_get_one::<String>(LOG_FORMAT).ok().flatten().is_some_and(|format| format == "json");
    matches.subcommand().map_or(own, |(_, inner)| wants_json_log(inner))
}

fn innermost<'a>(command: &'a Command, matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    let inner = matches.subcommand().and_then(|(name, inner)| Some((command.find_subcommand(name)?, inner)));
    inner.map_or((command, matches), |(command, matches)| innermost(command, matches))
}

/// A key that only another command takes is passed over, so that one file serves a core and its backups.
fn flags_in(file: &Path, root: &Command, chosen: &Command, given: &ArgMatches) -> Result<Vec<OsString>, Failure> {
    let wrong = |cause: String| Failure::wrong(format!("{}: {cause}", file.display()));
    let text = citypro_formats::read_text(file).map_err(Failure::wrong)?;
    let settings: BTreeMap<String, Value> =
        citypro_model::settings::from_toml(&text).map_err(|cause| wrong(cause.to_string()))?;
    let (known, mut flags) = (keys_of(root), Vec::new());
    for (key, value) in settings {
        if !known.contains(key.as_str()) {
            return Err(wrong(format!("there is no setting `{key}`{}", did_you_mean(&key, known))));
        }
        let flag = chosen.get_arguments().find(|flag| flag.get_long() == Some(&key));
        let is_open = |flag: &&Arg| {
            given.value_source(flag.get_id().as_str()).is_none_or(|from| from == ValueSource::DefaultValue)
        };
        let Some(flag) = flag.filter(is_open) else { continue };
        let mut word = OsString::from(format!("--{key}"));
        match value {
            Value::Bool(false) => continue,
            Value::Bool(true) => {}
            Value::String(path) if flag.get_value_hint() == ValueHint::AnyPath => {
                word.extend(["=".as_ref(), file.with_file_name(path).as_os_str()]);
            }
            Value::String(text) => word.push(format!("={text}")),
            Value::Number(number) => word.push(format!("={number}")),
            _ => return Err(wrong(format!("`{key}` must be text, a number, true or false"))),
        }
        flags.push(word);
    }
    Ok(flags)
}

fn keys_of(command: &Command) -> BTreeSet<&str> {
    let own = command.get_arguments().filter(|_| takes_settings(command)).filter_map(Arg::get_long);
    own.filter(|key| *key != FILE).chain(command.get_subcommands().flat_map(keys_of)).collect()
}
