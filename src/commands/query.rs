//! `citypro query`

use std::io::{IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use citypro_edge::HttpTransport;
use citypro_formats::{OutputFormat, RowWriter};
use citypro_model::api::{ErrorBody, Explanation, Grounds, INCOMPLETE_HEADER, Login, QueryFormat, QueryRequest, Token};
use clap::{Args, ValueEnum};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use reqwest::{Response, StatusCode};
use serde::Serialize;

use super::Failure;
use super::input::output_failure;
use crate::server;

const TOKEN_VARIABLE: &str = "CITYPRO_TOKEN";
const PASSWORD_VARIABLE: &str = "CITYPRO_PASSWORD";

#[derive(Args)]
#[command(
    after_help = "It signs in with the API token in $CITYPRO_TOKEN, or else as --user with the password in $CITYPRO_PASSWORD."
)]
pub struct Query {
    /// One SELECT, or - to read it from standard input
    sql: String,
    /// Why you need the data, for the audit log
    #[arg(long, env = "CITYPRO_PURPOSE", required_unless_present_any = ["alert", "explain"])]
    purpose: Option<String>,
    /// The alert that you are following, which supplies a purpose
    #[arg(long, value_name = "ID")]
    alert: Option<String>,
    /// Go ahead without an agency's approval, where it allows that; both logs record it
    #[arg(long)]
    emergency: bool,
    /// Say what would run where, and run nothing
    #[arg(long)]
    explain: bool,
    /// How to give the answer [default: table on a terminal, otherwise jsonl]
    #[arg(long, value_name = "FORMAT")]
    output: Option<Output>,
    /// Take an answer that an agency has capped, with a warning
    #[arg(long)]
    allow_incomplete: bool,
    /// What your authenticator shows, if you sign in with a password and have a second factor
    #[arg(long)]
    code: Option<String>,
    /// The core's address
    #[arg(long, value_name = "URL", env = "CITYPRO_CORE", default_value = "http://127.0.0.1:7400")]
    core: String,
    /// A PEM file of authorities to trust in place of the system's
    #[arg(long, value_name = "FILE")]
    authorities: Option<PathBuf>,
    /// Whom to sign in as, when there is no token
    #[arg(long, value_name = "NAME", env = "CITYPRO_USER", default_value = "admin")]
    user: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Table,
    Jsonl,
    Csv,
    Xlsx,
    Geojson,
    Parquet,
}

struct Client {
    core: HttpTransport,
    token: String,
}

impl Client {
    async fn post(&self, route: &str, body: &impl Serialize) -> Result<Response, Failure> {
        let response = self.core.request(route).bearer_auth(&self.token).json(body).send().await;
        let response = response.map_err(|error| {
            anyhow!("cannot reach the core: {}; start it, or give its address with --core", anyhow!(error).root_cause())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let cause = response.json::<ErrorBody>().await.map_or(status.to_string(), |body| body.error);
        let cause = cause
            .replace("set `allow_incomplete`", "add --allow-incomplete")
            .replace(|c: char| c.is_control() && c != '\n', " ");
        Err(if status == StatusCode::BAD_REQUEST { Failure::wrong(cause) } else { anyhow!(cause).into() })
    }
}

impl Query {
    pub fn run(self) -> Result<(), Failure> {
        let is_terminal = std::io::stdout().is_terminal();
        let output = self.output.unwrap_or(if is_terminal { Output::Table } else { Output::Jsonl });
        if is_terminal && matches!(output, Output::Xlsx | Output::Parquet) {
            return Err(Failure::wrong("that format is not text; send it to a file with > FILE"));
        }
        let mut sql = self.sql.clone();
        if sql == "-" {
            sql.clear();
            std::io::stdin()
                .read_to_string(&mut sql)
                .map_err(|cause| Failure::wrong(format!("standard input: {cause}")))?;
        }
        server::run(async {
            let (client, is_session) = self.sign_in().await?;
            let outcome = self.ask(&client, sql.trim_start_matches('\u{feff}').into(), output).await;
            if is_session {
                client.post("logout", &()).await.ok();
            }
            outcome
        })
    }

    async fn sign_in(&self) -> Result<(Client, bool), Failure> {
        let authorities =
            self.authorities.as_deref().map(citypro_formats::read_text).transpose().map_err(Failure::wrong)?;
        let core = HttpTransport::new(&self.core, authorities).map_err(Failure::wrong)?;
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(token) = variable(TOKEN_VARIABLE) {
            return Ok((Client { core, token }, false));
        }
        let password = variable(PASSWORD_VARIABLE).ok_or_else(|| {
            Failure::wrong(format!(
                "set ${TOKEN_VARIABLE} to an API token, or ${PASSWORD_VARIABLE} to the password of `{}`",
                self.user
            ))
        })?;
        let client = Client { core, token: String::new() };
        let Token { token } = client
            .post("login", &Login { username: self.user.clone(), password, code: self.code.clone() })
            .await?
            .json()
            .await?;
        Ok((Client { token, ..client }, true))
    }

    async fn ask(&self, client: &Client, sql: String, output: Output) -> Result<(), Failure> {
        let grounds = Grounds { purpose: self.purpose.clone(), alert: self.alert.clone(), emergency: self.emergency };
        let format = match output {
            Output::Table | Output::Jsonl | Output::Parquet => QueryFormat::Parquet,
            Output::Csv => QueryFormat::Csv,
            Output::Xlsx => QueryFormat::Xlsx,
            Output::Geojson => QueryFormat::Geojson,
        };
        let request = QueryRequest { sql, grounds, format, allow_incomplete: self.allow_incomplete, push_down: None };
        if self.explain {
            return print_explanation(&client.post("query/explain", &request).await?.json().await?);
        }
        let response = client.post("query", &request).await?;
        let reasons =
            response.headers().get(INCOMPLETE_HEADER).and_then(|reasons| reasons.to_str().ok()).map(str::to_owned);
        let file = response.bytes().await.context("the answer broke off")?;
        match output {
            Output::Table => print_rows(file, OutputFormat::Table)?,
            Output::Jsonl => print_rows(file, OutputFormat::Jsonl)?,
            _ => std::io::stdout().write_all(&file).map_err(output_failure)?,
        }
        reasons.inspect(|reasons| eprintln!("warning: this answer is incomplete. {reasons}"));
        Ok(())
    }
}

fn print_rows(parquet: Bytes, format: OutputFormat) -> Result<(), Failure> {
    let mut writer = RowWriter::new(std::io::stdout().lock(), format);
    for batch in ParquetRecordBatchReaderBuilder::try_new(parquet)?.build()? {
        writer.write(&batch?).map_err(output_failure)?;
    }
    let rows = writer.finish().map_err(output_failure)?;
    eprintln!("{rows} {}", if rows == 1 { "row" } else { "rows" });
    Ok(())
}

fn print_explanation(Explanation { reads, plan }: &Explanation) -> Result<(), Failure> {
    let mut out = std::io::stdout().lock();
    for read in reads {
        let place = read.edge.as_ref().map_or("the core reads".into(), |edge| format!("edge `{edge}` gives"));
        writeln!(out, "{}: {place} {}", read.table, read.work)?;
    }
    Ok(writeln!(out, "\nThe core's plan:\n{plan}")?)
}
