//! Puts one inquiry's questions to agencies, and audits each with its outcome.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use citypro_model::question::{Ask, Asker, Content, Question, Refusal};
use citypro_model::selection::Selection;
use citypro_sql::federation::DatasetReader;
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::fault::AgencyFault;
use super::requests;
use super::service::Federation;
use crate::audit;
use crate::db::data_requests::QueryRun;
use crate::db::edges::AgencyEdge;
use crate::error::Result;

type Said = (Content, Option<RecordBatch>);

pub struct AgencyClient {
    federation: Arc<Federation>,
    asker: Asker,
    /// Ends the subject of each entry in the audit log.
    note: String,
    run: QueryRun,
    server: Handle,
    notices: Mutex<BTreeSet<String>>,
}

impl AgencyClient {
    pub fn new(federation: Arc<Federation>, asker: Asker, note: String, run: QueryRun) -> Self {
        Self { federation, asker, note, run, server: citypro_sql::server(), notices: Mutex::default() }
    }

    /// How the answers so far were not whole.
    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    pub fn reader(self: &Arc<Self>, at: AgencyEdge) -> Arc<dyn DatasetReader> {
        Arc::new(Reader(self.clone(), at))
    }

    /// It ends only after the edge has said that its answer is over. A failure may be an [`AgencyFault`].
    pub fn ask(self: Arc<Self>, at: AgencyEdge, ask: Ask) -> BoxStream<'static, anyhow::Result<Said>> {
        let (sender, parts) = mpsc::channel(1);
        let conversation = self.server.clone().spawn(async move { self.converse(&at, ask, &sender).await });
        let next =
            async |(mut parts, conversation): (mpsc::Receiver<Said>, tokio::task::JoinHandle<anyhow::Result<()>>)| {
                match parts.recv().await {
                    Some(said) => Ok(Some((said, (parts, conversation)))),
                    None => conversation.await?.map(|()| None),
                }
            };
        stream::try_unfold((parts, conversation), next).boxed()
    }

    async fn converse(&self, at: &AgencyEdge, ask: Ask, listener: &mpsc::Sender<Said>) -> anyhow::Result<()> {
        let Self { federation, asker, .. } = self;
        let subject = format!("{}.{}", at.agency, ask.name());
        let mut question =
            Question { id: federation.peers.new_question_id()?, asker: asker.clone(), ask, verdict: None };
        question.verdict = requests::verdict_on(&federation.store, &at.agency, &question).await?;
        let audit = async |action, detail: &str| {
            let subject = format!("{subject}, question {}: {detail}{}", question.id, self.note);
            audit::record_with_purpose(&federation.store, &asker.user, action, &subject, &asker.purpose).await
        };
        audit(
            if asker.emergency { "ask agency in an emergency" } else { "ask agency" },
            &format!("{:#}", question.ask),
        )
        .await?;

        let (mut awaited, mut rows_given) = (federation.exchange.put(&at.edge, question.clone()), 0);
        let outcome = loop {
            let said = tokio::select! {
                said = awaited.next() => said,
                () = listener.closed() => break None,
            };
            match said {
                Ok((Content::End { notices }, _)) => break Some(Ok(notices)),
                Ok((Content::Refused(refusal), _)) => {
                    break Some(Err(AgencyFault::Refused {
                        agency: at.agency.clone(),
                        subject: subject.clone(),
                        refusal,
                    }));
                }
                Err(cause) => {
                    break Some(Err(AgencyFault::Unreachable {
                        agency: at.agency.clone(),
                        edge: at.edge.clone(),
                        cause,
                    }));
                }
                Ok((Content::Working, _)) => {}
                Ok(said) => {
                    rows_given += said.1.as_ref().map_or(0, RecordBatch::num_rows);
                    listener.send(said).await.ok();
                }
            }
        };
        drop(awaited);
        match outcome {
            None => Ok(audit("agency answered", &format!("{rows_given} rows, until no more were wanted")).await?),
            Some(Ok(notices)) => {
                let detail = std::iter::once(format!("{rows_given} rows")).chain(notices.iter().cloned());
                audit("agency answered", &Vec::from_iter(detail).join("; ")).await?;
                let notices = notices.iter().map(|notice| format!("`{subject}` {notice}."));
                self.notices.lock().unwrap_or_else(PoisonError::into_inner).extend(notices);
                Ok(())
            }
            Some(Err(fault)) => {
                match &fault {
                    AgencyFault::Refused { refusal, .. } => audit("agency refused", &refusal.to_string()).await?,
                    AgencyFault::Unreachable { cause, .. } => {
                        audit("agency unreachable", &format!("its edge {cause}")).await?
                    }
                }
                if let AgencyFault::Refused { refusal: Refusal::AwaitsApproval { approver, .. }, .. } = fault {
                    requests::leave_waiting(&federation.store, &at.agency, &question, approver, &self.run).await?;
                }
                Err(fault.into())
            }
        }
    }
}

struct Reader(Arc<AgencyClient>, AgencyEdge);

impl DatasetReader for Reader {
    fn read(&self, selection: Selection) -> BoxStream<'static, Result<RecordBatch, DataFusionError>> {
        let said = self.0.clone().ask(self.1.clone(), Ask::Rows(selection));
        let as_fault = |error: anyhow::Error| {
            error.downcast::<AgencyFault>().map_or_else(Into::into, |fault| Box::new(fault) as _)
        };
        said.try_filter_map(async |(_, rows)| Ok(rows))
            .map_err(move |error| DataFusionError::External(as_fault(error)))
            .boxed()
    }
}
