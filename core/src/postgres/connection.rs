//! The protocol's messages, for one client.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use chrono_tz::Tz;
use datafusion::sql::sqlparser::ast::Statement;
use futures::{Sink, SinkExt};
use pgwire::api::auth::cleartext::CleartextPasswordAuthStartupHandler;
use pgwire::api::auth::{AuthSource, DefaultServerParameterProvider, LoginInfo, Password, StartupHandler};
use pgwire::api::cancel::{CancelHandler, DefaultCancelHandler};
use pgwire::api::portal::{Format, Portal};
use pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use pgwire::api::results::{DescribePortalResponse, DescribeStatementResponse, FieldInfo, Response, Tag};
use pgwire::api::stmt::{QueryParser, StoredStatement};
use pgwire::api::store::PortalStore;
use pgwire::api::{ClientInfo, ClientPortalStore, ConnectionManager, PgWireServerHandlers, Type};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};

use super::session::{self, Outcome, Session};
use super::values::{self, SERVER_VERSION};
use crate::error::Error;

#[derive(Clone)]
pub struct Connection {
    session: Arc<Session>,
    startup: Arc<CleartextPasswordAuthStartupHandler<SignIn, DefaultServerParameterProvider>>,
    cancellers: Arc<ConnectionManager>,
    needs_tls: bool,
}

impl Connection {
    pub fn new(session: Session, zone: Tz, cancellers: Arc<ConnectionManager>, needs_tls: bool) -> Self {
        let mut parameters = DefaultServerParameterProvider::default();
        parameters.server_version = SERVER_VERSION.into();
        parameters.time_zone = zone.name().into();
        parameters.date_style = "ISO, MDY".into();
        (parameters.is_superuser, parameters.default_transaction_read_only) = (false, true);
        let session = Arc::new(session);
        let startup = CleartextPasswordAuthStartupHandler::new(SignIn(session.clone()), parameters);
        Self { startup: Arc::new(startup.with_connection_manager(cancellers.clone())), session, cancellers, needs_tls }
    }

    pub async fn close(&self) {
        self.session.end().await;
    }

    async fn run<C>(
        &self,
        client: &mut C,
        statement: &Statement,
        arguments: citypro_sql::Arguments,
        format: &Format,
    ) -> PgWireResult<Response>
    where
        C: Sink<PgWireBackendMessage> + Unpin + Send,
        PgWireError: From<C::Error>,
    {
        Ok(match self.session.run(statement, arguments).await.map_err(to_client)? {
            Outcome::Done(tag) => Response::Execution(Tag::new(tag)),
            Outcome::Begun => Response::TransactionStart(Tag::new("BEGIN")),
            Outcome::Ended(tag) => Response::TransactionEnd(Tag::new(tag)),
            Outcome::Rows(answer) => {
                for notice in &answer.notices {
                    let warning = ErrorInfo::new(
                        "WARNING".into(),
                        "01000".into(),
                        format!("This answer is incomplete. {notice}"),
                    );
                    client.send(PgWireBackendMessage::NoticeResponse(warning.into())).await?;
                }
                Response::Query(values::response(answer, format))
            }
        })
    }
}

fn error(severity: &str, code: &str, message: String) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new(severity.into(), code.into(), message.replace('\0', "\u{fffd}"))))
}

/// This is the one place where a failure becomes a SQLSTATE.
fn to_client(failure: Error) -> PgWireError {
    let (severity, code) = match failure {
        Error::NotSignedIn(_) => ("FATAL", "28000"),
        Error::Invalid(_) => ("ERROR", "42000"),
        Error::Forbidden(_) => ("ERROR", "42501"),
        Error::NotFound(_) => ("ERROR", "42704"),
        Error::Conflict(_) | Error::PreconditionFailed(_) => ("ERROR", "55000"),
        Error::TooLarge(_) | Error::TooOften(_) => ("ERROR", "53400"),
        Error::Unavailable(_) => ("ERROR", "HV00N"),
        Error::Internal(_) => {
            tracing::error!("a statement failed: {failure}");
            return error("ERROR", "XX000", "the core failed; its log says why".into());
        }
    };
    error(severity, code, failure.to_string())
}

impl PgWireServerHandlers for Connection {
    fn simple_query_handler(&self) -> Arc<impl SimpleQueryHandler> {
        Arc::new(self.clone())
    }

    fn extended_query_handler(&self) -> Arc<impl ExtendedQueryHandler> {
        Arc::new(self.clone())
    }

    fn startup_handler(&self) -> Arc<impl StartupHandler> {
        Arc::new(self.clone())
    }

    fn cancel_handler(&self) -> Arc<impl CancelHandler> {
        Arc::new(DefaultCancelHandler::new(self.cancellers.clone()))
    }
}

pub struct SignIn(Arc<Session>);

impl Debug for SignIn {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("SignIn")
    }
}

#[async_trait]
impl AuthSource for SignIn {
    /// Only hashes are kept.
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        Err(PgWireError::InvalidPassword(login.user().unwrap_or_default().into()))
    }

    async fn verify_password(&self, login: &LoginInfo, password: &[u8]) -> PgWireResult<Option<()>> {
        match self.0.sign_in(login.user().unwrap_or_default(), String::from_utf8_lossy(password).into()).await {
            Ok(()) => Ok(None),
            Err(failure @ Error::Internal(_)) => Err(to_client(failure)),
            Err(refusal) => Err(error("FATAL", "28P01", refusal.to_string())),
        }
    }
}

#[async_trait]
impl StartupHandler for Connection {
    async fn on_startup<C>(&self, client: &mut C, message: PgWireFrontendMessage) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        if self.needs_tls && !client.is_secure() {
            return Err(error("FATAL", "28000", "this server takes only TLS; connect with sslmode=verify-full".into()));
        }
        if let PgWireFrontendMessage::Startup(startup) = &message {
            self.session
                .take_startup_settings(&startup.parameters)
                .map_err(|cause| error("FATAL", "22023", cause.to_string()))?;
        }
        self.startup.on_startup(client, message).await
    }
}

#[async_trait]
impl SimpleQueryHandler for Connection {
    async fn do_query<C>(&self, client: &mut C, query: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        const MOST_STATEMENTS: usize = 8;
        let (statements, mut responses) = (session::parse(query).map_err(to_client)?, Vec::new());
        // Each one's rows are held until the last has run.
        if statements.iter().filter(|statement| matches!(statement, Statement::Query(_))).count() > MOST_STATEMENTS {
            return Err(to_client(Error::invalid(format!("send at most {MOST_STATEMENTS} queries at a time"))));
        }
        for statement in &statements {
            responses.push(self.run(client, statement, Default::default(), &Format::UnifiedText).await?);
        }
        Ok(if responses.is_empty() { vec![Response::EmptyQuery] } else { responses })
    }
}

#[async_trait]
impl QueryParser for Connection {
    type Statement = Statement;

    async fn parse_sql<C>(&self, _: &C, sql: &str, _: &[Option<Type>]) -> PgWireResult<Option<Statement>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let mut statements = session::parse(sql).map_err(to_client)?;
        if statements.len() > 1 {
            return Err(to_client(Error::invalid("a prepared statement must be a single one")));
        }
        Ok(statements.pop())
    }

    fn get_parameter_types(&self, statement: &Statement) -> PgWireResult<Vec<Type>> {
        Ok(vec![Type::TEXT; values::parameter_count(statement)])
    }

    /// Planning must wait for the store, so the handler describes rows itself.
    fn get_result_schema(&self, _: &Statement, _: Option<&Format>) -> PgWireResult<Vec<FieldInfo>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl ExtendedQueryHandler for Connection {
    type Statement = Statement;
    type QueryParser = Self;

    fn query_parser(&self) -> Arc<Self> {
        Arc::new(self.clone())
    }

    async fn do_describe_statement<C>(
        &self,
        _: &mut C,
        target: &StoredStatement<Statement>,
    ) -> PgWireResult<DescribeStatementResponse>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Statement>,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        let types = values::parameter_types(target);
        let schema = self.session.describe(&target.statement, values::nulls(&types)).await.map_err(to_client)?;
        Ok(DescribeStatementResponse::new(types, values::fields(&schema, &Format::UnifiedText)))
    }

    async fn do_describe_portal<C>(&self, _: &mut C, portal: &Portal<Statement>) -> PgWireResult<DescribePortalResponse>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Statement>,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        let arguments = values::arguments(portal).map_err(to_client)?;
        let schema = self.session.describe(&portal.statement.statement, arguments).await.map_err(to_client)?;
        Ok(DescribePortalResponse::new(values::fields(&schema, &portal.result_column_format)))
    }

    async fn do_query<C>(&self, client: &mut C, portal: &Portal<Statement>, _: usize) -> PgWireResult<Response>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Statement>,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        let arguments = values::arguments(portal).map_err(to_client)?;
        self.run(client, &portal.statement.statement, arguments, &portal.result_column_format).await
    }
}
