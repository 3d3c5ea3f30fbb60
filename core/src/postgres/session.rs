//! One client's sign-in and settings, and what each of its statements does.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use citypro_model::api::Grounds;
use citypro_sql::Arguments;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{Expr, Reset, Set, Statement};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::catalog;
use super::rewriting::{self, Settings};
use super::values::SERVER_VERSION;
use crate::error::{Error, Result};
use crate::identity::Authenticator;
use crate::query::{self, Answer, AnswerLimit, Inquiry, Queries, Sql, blame};
use crate::user::{Credential, User};

const MAX_SETTINGS: usize = 100;

pub struct Session {
    authenticator: Arc<Authenticator>,
    queries: Arc<Queries>,
    peer: IpAddr,
    credential: OnceLock<Credential>,
    /// Those given on connecting, and those in force.
    settings: Mutex<(Settings, Settings)>,
}

pub enum Outcome {
    Rows(Answer),
    Done(&'static str),
    Begun,
    Ended(&'static str),
}

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    citypro_sql::limits::check_text(sql).map_err(blame)?;
    Parser::parse_sql(&PostgreSqlDialect {}, sql).map_err(Error::invalid)
}

impl Session {
    pub fn new(authenticator: Arc<Authenticator>, queries: Arc<Queries>, peer: IpAddr) -> Self {
        Self { authenticator, queries, peer, credential: OnceLock::new(), settings: Mutex::default() }
    }

    pub async fn sign_in(&self, username: &str, password: String) -> Result<()> {
        let signing_in =
            self.authenticator.sign_in_directly(username, password, self.peer, "over PostgreSQL's protocol");
        self.credential.set(signing_in.await?).ok();
        Ok(())
    }

    pub async fn end(&self) {
        if let Some(credential) = self.credential.get() {
            // If this fails, the session ends when it has been idle.
            self.authenticator.sign_out_directly(credential).await.ok();
        }
    }

    /// `options` holds `-c name=value`. A tool that lets one set nothing else takes `citypro/PURPOSE` as its database.
    pub fn take_startup_settings(&self, parameters: &BTreeMap<String, String>) -> Result<()> {
        let purpose = parameters.get("database").and_then(|database| database.split_once('/'));
        purpose.map_or(Ok(()), |(_, purpose)| self.set("purpose", purpose))?;
        let options = parameters.get("options").map(|options| options.replace("\\ ", "\0")).unwrap_or_default();
        for (name, value) in options.split_whitespace().filter_map(|word| word.split_once('=')) {
            self.set(name.strip_prefix("--").or(name.strip_prefix("-c")).unwrap_or(name), &value.replace('\0', " "))?;
        }
        let mut settings = self.settings();
        settings.0 = settings.1.clone();
        Ok(())
    }

    fn settings(&self) -> MutexGuard<'_, (Settings, Settings)> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drivers set many things that mean nothing here. Those are kept, and change nothing.
    fn set(&self, name: &str, value: &str) -> Result<()> {
        let mut settings = self.settings();
        if settings.1.len() >= MAX_SETTINGS {
            return Err(Error::invalid(format!("a session holds at most {MAX_SETTINGS} settings")));
        }
        settings.1.insert(name.to_lowercase().trim_start_matches("citypro.").to_owned(), value.to_owned());
        Ok(())
    }

    fn all_settings(&self) -> Settings {
        let changeable = [
            ("purpose", ""),
            ("alert", ""),
            ("emergency", "off"),
            ("allow_incomplete", "off"),
            ("application_name", ""),
        ];
        let fixed = [
            ("server_version", SERVER_VERSION),
            ("server_version_num", "140000"),
            ("server_encoding", "UTF8"),
            ("client_encoding", "UTF8"),
            ("datestyle", "ISO, MDY"),
            ("timezone", self.queries.city.zone().name()),
            ("search_path", "public"),
            ("standard_conforming_strings", "on"),
            ("max_identifier_length", "63"),
            ("transaction_isolation", "read committed"),
            ("transaction_read_only", "on"),
        ];
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        changeable.into_iter().map(owned).chain(self.settings().1.clone()).chain(fixed.into_iter().map(owned)).collect()
    }

    /// Rights are read anew for each statement, as they are for each request.
    async fn user(&self) -> Result<User> {
        let ended = Error::NotSignedIn("the session or the token has ended; connect again");
        let Some(credential) = self.credential.get() else { return Err(ended) };
        self.authenticator.user(credential).await?.ok_or(ended)
    }

    pub async fn run(&self, statement: &Statement, arguments: Arguments) -> Result<Outcome> {
        Ok(match statement {
            Statement::Query(_) if rewriting::reads_only_the_catalog(statement) => {
                Outcome::Rows(self.ask_catalog(statement, arguments).await?)
            }
            Statement::Query(_) => Outcome::Rows(self.ask(statement, arguments).await?),
            Statement::ShowVariable { variable } => Outcome::Rows(self.show(variable)?),
            Statement::Set(Set::SingleAssignment { variable, values, .. }) => {
                let text = |value: &Expr| match value {
                    Expr::Value(literal) => literal.value.clone().into_string().unwrap_or_else(|| literal.to_string()),
                    Expr::Identifier(word) => word.value.clone(),
                    other => other.to_string(),
                };
                self.set(&variable.to_string(), &Vec::from_iter(values.iter().map(text)).join(", "))?;
                Outcome::Done("SET")
            }
            Statement::Set(Set::SetTimeZone { .. } | Set::SetNames { .. } | Set::SetTransaction { .. }) => {
                Outcome::Done("SET")
            }
            Statement::Reset(reset) if let Reset::ConfigurationParameter(name) = &reset.reset => {
                self.settings().1.remove(name.to_string().to_lowercase().trim_start_matches("citypro."));
                Outcome::Done("RESET")
            }
            Statement::Reset(_) | Statement::Discard { .. } => {
                let mut settings = self.settings();
                settings.1 = settings.0.clone();
                Outcome::Done("RESET")
            }
            Statement::StartTransaction { .. } => Outcome::Begun,
            Statement::Commit { .. } => Outcome::Ended("COMMIT"),
            Statement::Rollback { savepoint: None, .. } => Outcome::Ended("ROLLBACK"),
            Statement::Rollback { .. } => Outcome::Done("ROLLBACK"),
            Statement::Savepoint { .. } => Outcome::Done("SAVEPOINT"),
            Statement::ReleaseSavepoint { .. } => Outcome::Done("RELEASE"),
            Statement::Deallocate { .. } => Outcome::Done("DEALLOCATE"),
            _ => return Err(Error::Forbidden("CityPro is read-only: only SELECT is allowed".into())),
        })
    }

    /// The columns that [`run`](Self::run) would give. It reads no data, and so needs no purpose.
    pub async fn describe(&self, statement: &Statement, arguments: Arguments) -> Result<SchemaRef> {
        match statement {
            Statement::Query(_) if rewriting::reads_only_the_catalog(statement) => {
                Ok(self.ask_catalog(statement, arguments).await?.schema)
            }
            Statement::Query(_) => {
                let (inquiry, sql) =
                    (Inquiry::without_reading(&self.queries, self.user().await?), sql_of(statement, arguments));
                Ok(self.queries.run(async move { inquiry.describe(&sql).await }).await?.0)
            }
            Statement::ShowVariable { variable } => Ok(self.show(variable)?.schema),
            _ => Ok(Arc::new(Schema::empty())),
        }
    }

    async fn ask(&self, statement: &Statement, arguments: Arguments) -> Result<Answer> {
        let settings = self.all_settings();
        let stated =
            |name: &str| settings.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let is_on = |name| {
            stated(name).is_some_and(|value| ["on", "true", "yes", "1"].contains(&value.to_lowercase().as_str()))
        };
        let grounds = Grounds { purpose: stated("purpose"), alert: stated("alert"), emergency: is_on("emergency") };
        if grounds.purpose.is_none() && grounds.alert.is_none() {
            return Err(Error::invalid(
                "this needs a purpose, for the audit log; first run: SET purpose = 'why you need the data'",
            ));
        }
        let inquiry = Inquiry::open(&self.queries, self.user().await?, &grounds).await?;
        let allows_incomplete = is_on("allow_incomplete");
        let whole = move |answer: Answer| {
            // Most drivers drop a warning, and the rows would then pass for the whole answer.
            if answer.notices.is_empty() || allows_incomplete {
                return Ok(answer);
            }
            let advice = "Narrow the query, or run: SET allow_incomplete = on";
            Err(Error::Conflict(format!("The answer would be incomplete. {} {advice}", answer.notices.join(" "))))
        };
        inquiry.ask(sql_of(statement, arguments), AnswerLimit::EXPORT, whole).await
    }

    async fn ask_catalog(&self, statement: &Statement, arguments: Arguments) -> Result<Answer> {
        let (user, settings) = (self.user().await?, self.all_settings());
        let (tables, statement) = (query::list_by_present_name(&self.queries, &user).await?, statement.clone());
        let context = self.queries.context()?;
        let answering = async move {
            let mut query = citypro_sql::accept_query(parser::Statement::Statement(Box::new(statement)), &arguments)
                .map_err(blame)?;
            if let parser::Statement::Statement(statement) = &mut query {
                rewriting::imitate(statement, &user.name, &settings)?;
            }
            catalog::answer(context, &tables, query).await.map_err(blame)
        };
        self.queries.run(answering).await
    }

    fn show(&self, words: &[datafusion::sql::sqlparser::ast::Ident]) -> Result<Answer> {
        let name = Vec::from_iter(words.iter().map(|word| word.value.to_lowercase())).join("_");
        let name = name.trim_start_matches("citypro_").trim_end_matches("_level").replace("time_zone", "timezone");
        let value = self
            .all_settings()
            .remove(&name)
            .ok_or_else(|| Error::NotFound(format!("there is no setting `{name}`")))?;
        let row = RecordBatch::try_from_iter([(name, Arc::new(StringArray::from(vec![value])) as ArrayRef)])?;
        Ok(Answer { schema: row.schema(), batches: vec![row], notices: Vec::new() })
    }
}

fn sql_of(statement: &Statement, arguments: Arguments) -> Sql {
    Sql {
        text: statement.to_string(),
        parsed: Some(parser::Statement::Statement(Box::new(statement.clone()))),
        arguments,
    }
}
