//! What the commands that read files share: their flags, their account of every row, and their output.

use std::io::{self, BufWriter, IsTerminal, StdoutLock};
use std::path::Path;

use anyhow::anyhow;
use arrow::array::RecordBatch;
use citypro_edge::{PseudonymKeys, Shaper};
use citypro_formats::{FileReader, KeyFilter, OutputFormat, Refusal, RowWriter, Sifted};
use citypro_model::Contract;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::Failure;
use crate::progress;

/// After this many, a file's refused rows are only counted, unless standard error is being kept.
const REFUSALS_SHOWN_ON_A_TERMINAL: u64 = 20;

#[derive(Args)]
pub struct RowOptions {
    /// How to print rows [default: table on a terminal, otherwise jsonl]
    #[arg(long, value_name = "FORMAT", value_parser = output_format())]
    pub output: Option<OutputFormat>,
    /// Exit with status 1 if any row breaks its contract
    #[arg(long)]
    pub strict: bool,
}

fn output_format() -> impl TypedValueParser<Value = OutputFormat> {
    PossibleValuesParser::new(["jsonl", "csv", "table", "count"]).try_map(|name| name.parse::<OutputFormat>())
}

impl RowOptions {
    pub fn printer(&self) -> Printer {
        let is_terminal = io::stdout().is_terminal();
        let format = self.output.unwrap_or(if is_terminal { OutputFormat::Table } else { OutputFormat::Jsonl });
        let rows = RowWriter::new(BufWriter::new(io::stdout().lock()), format);
        Printer { rows, shows_rows: is_terminal && format != OutputFormat::Count }
    }
}

/// Standard output, for rows.
pub struct Printer {
    rows: RowWriter<BufWriter<StdoutLock<'static>>>,
    /// On the terminal, which the line of progress is on too.
    shows_rows: bool,
}

impl Printer {
    pub fn print(&mut self, rows: &RecordBatch) -> Result<(), Failure> {
        let mut write = || self.rows.write(rows).map_err(output_failure);
        if self.shows_rows { progress::aside(write) } else { write() }
    }

    /// Gives the number of rows printed.
    pub fn finish(self) -> Result<u64, Failure> {
        progress::end_rows();
        self.rows.finish().map_err(output_failure)
    }
}

pub fn output_failure(error: io::Error) -> Failure {
    // A reader such as `head` has all that it wants.
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(0);
    }
    anyhow!("the output cannot be written: {error}").into()
}

pub fn load_contract(path: &Path) -> Result<Contract, Failure> {
    let wrong = |cause: &dyn std::fmt::Display| Failure::wrong(format!("{}: {cause}", path.display()));
    let contract =
        Contract::parse(&citypro_formats::read_text(path).map_err(Failure::wrong)?).map_err(|error| wrong(&error))?;
    citypro_formats::check_readable(&contract.provided()).map_err(|error| wrong(&error))?;
    Shaper::new(&contract, &PseudonymKeys::for_preview(&contract)).map_err(|error| wrong(&error))?;
    Ok(contract)
}

/// A path that names nothing is a mistake in the call, unlike a file that cannot be understood.
pub fn require_file(path: &Path) -> Result<(), Failure> {
    match path.try_exists() {
        Ok(false) => Err(Failure::wrong(format!("{}: there is no such file", path.display()))),
        _ => Ok(()),
    }
}

/// What became of one file's rows.
#[derive(Debug, Default)]
pub struct Account {
    file: String,
    pub accepted: u64,
    pub refused: u64,
    pub filtered: u64,
    pub repeated: u64,
    pub ambiguous_times: u64,
}

/// The rows of a file that an edge would accept, in file order. Refused ones are reported on standard error.
pub struct AcceptedRows {
    chunks: FileReader,
    shaper: Shaper,
    pub account: Account,
}

impl AcceptedRows {
    pub fn open(path: &Path, contract: &Contract) -> Result<Self, Failure> {
        require_file(path)?;
        Ok(Self {
            shaper: Shaper::new(contract, &PseudonymKeys::for_preview(contract)).map_err(Failure::wrong)?,
            chunks: FileReader::open(path, &contract.provided())?,
            account: Account { file: path.display().to_string(), ..Account::default() },
        })
    }

    /// The next of them, or `None` at the end of the file.
    pub fn next(&mut self, keys: &mut KeyFilter) -> Result<Option<RecordBatch>, Failure> {
        let (Some(mut chunk), account) = (self.chunks.next().transpose()?, &mut self.account) else { return Ok(None) };
        progress::add_rows_read(chunk.rows.num_rows() + chunk.refused.len());
        let shaped = self.shaper.apply(&chunk.rows, |_| false)?;
        for (row, field, reason) in shaped.refused {
            chunk.refused.push(Refusal { line: chunk.lines[row], field, reason, ..Refusal::default() });
        }
        let Sifted { new_rows, conflicts } = keys.sift(&shaped.rows);
        for row in &conflicts {
            let line = chunk.lines[shaped.kept[*row]];
            let reason = citypro_formats::conflict_reason(keys.contract());
            chunk.refused.push(Refusal { line, reason, ..Refusal::default() });
        }
        chunk.refused.iter().for_each(|refusal| account.report(refusal));
        for warning in &chunk.warnings {
            progress::aside(|| eprintln!("warning: {}: {warning} (its field is empty in every row)", account.file));
        }
        account.accepted += new_rows.num_rows() as u64;
        account.filtered += shaped.filtered;
        account.repeated += (shaped.rows.num_rows() - new_rows.num_rows() - conflicts.len()) as u64;
        account.ambiguous_times += chunk.ambiguous_times;
        Ok(Some(new_rows))
    }
}

impl Account {
    fn report(&mut self, refusal: &Refusal) {
        self.refused += 1;
        if self.refused <= REFUSALS_SHOWN_ON_A_TERMINAL || !io::stderr().is_terminal() {
            let field = refusal.field.as_ref().map(|field| format!(", field {field}")).unwrap_or_default();
            progress::aside(|| eprintln!("refused: {}, line {}{field}: {}", self.file, refusal.line, refusal.reason));
        } else if self.refused == REFUSALS_SHOWN_ON_A_TERMINAL + 1 {
            progress::aside(|| eprintln!("more rows were refused; to list them all, add `2> refused.txt`"));
        }
    }

    /// Prints the summary, and fails if the refused rows are too many to pass.
    pub fn conclude(&self, options: &RowOptions) -> Result<(), Failure> {
        let Self { file, accepted, refused, filtered, repeated, ambiguous_times } = self;
        let rows = if *accepted == 1 { "row" } else { "rows" };
        eprintln!("{file}: {accepted} {rows} accepted, {refused} refused, {repeated} repeated");
        if *filtered > 0 {
            eprintln!("  rows that the contract's filter left out: {filtered}");
        }
        if *ambiguous_times > 0 {
            eprintln!(
                "  times in an hour that occurs twice, each read as the one nearer the row before: {ambiguous_times}"
            );
        }
        match refused {
            0 => Ok(()),
            _ if accepted + filtered + repeated == 0 => Err(anyhow!("{file}: every row was refused").into()),
            _ if options.strict => Err(anyhow!("{file}: --strict allows no refused rows").into()),
            _ => Ok(()),
        }
    }
}
