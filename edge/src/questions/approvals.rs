//! Requests that wait for a person. Each is a file, so that `citypro edge requests` can decide it while the edge runs.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use citypro_broker::answers::request_id;
use citypro_model::api::{DataRequest, Verdict};
use citypro_model::dataset::Approver;
use citypro_model::question::{Question, Refusal};
use citypro_model::time::{self, instant};
use citypro_runtime::file_formats;
use citypro_runtime::folder::write_private;

use crate::Journal;

const SUFFIX: &str = ".v1.json";

#[derive(Clone)]
pub struct Requests {
    folder: PathBuf,
    journal: Journal,
}

impl Requests {
    pub fn in_folder(edge_folder: &Path) -> Self {
        Self { folder: edge_folder.join("requests"), journal: Journal::in_folder(edge_folder) }
    }

    /// Oldest first. Those that have lapsed are removed.
    pub fn list(&self) -> anyhow::Result<Vec<DataRequest>> {
        file_formats::check(&self.folder)?;
        let entries = match fs::read_dir(&self.folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| self.folder.display().to_string())?,
        };
        let mut requests = Vec::new();
        for entry in entries {
            let path = entry?.path();
            // One that cannot be read approves nothing, and is written anew when it is next asked.
            let read = || serde_json::from_slice::<DataRequest>(&fs::read(&path).ok()?).ok();
            match read().filter(|_| path.to_string_lossy().ends_with(SUFFIX)) {
                Some(request) if request.has_lapsed(time::now()) => drop(fs::remove_file(&path)),
                request => requests.extend(request),
            }
        }
        requests.sort_by_key(|request| request.asked_at);
        Ok(requests)
    }

    pub fn decide(&self, id: &str, approved: bool, by: &str) -> anyhow::Result<DataRequest> {
        let request = self.list()?.into_iter().find(|request| request.id == id);
        let mut request = request.with_context(|| format!("no request {id:?} is waiting"))?;
        request.verdict = Some(Verdict { approved, by: by.to_owned(), at: instant(time::now()) });
        let action = if approved { "approve request" } else { "decline request" };
        self.journal.record(action, id, &format!("by {by:?}: {}", request.question))?;
        self.save(&request).map(|()| request)
    }

    /// Whoever asked may ask again.
    pub(crate) fn withdraw(&self, is_withdrawn: impl Fn(&DataRequest) -> bool) -> anyhow::Result<()> {
        Ok(self
            .list()?
            .iter()
            .filter(|request| is_withdrawn(request))
            .try_for_each(|request| fs::remove_file(self.path_of(request)))?)
    }

    fn path_of(&self, request: &DataRequest) -> PathBuf {
        self.folder.join(format!("{}{SUFFIX}", request.id))
    }

    /// Gives who has approved the question. If nobody has decided, it is left waiting.
    pub(super) fn approval_of(
        &self,
        edge: &str,
        question: &Question,
        approver: Approver,
    ) -> anyhow::Result<Result<String, Refusal>> {
        let id = request_id(question);
        let known = self.list()?.into_iter().find(|request| request.id == id);
        let is_new = known.is_none();
        let mut request = known.unwrap_or_else(|| DataRequest::of(question, id.clone(), edge, approver));
        if request.verdict.is_none() && approver == Approver::Dashboard {
            request.verdict.clone_from(&question.verdict);
        }
        let verdict = request.verdict.clone().filter(|_| !request.has_lapsed(time::now()));
        if is_new || verdict.is_some() {
            self.save(&DataRequest { verdict: verdict.clone(), ..request })?;
        }
        Ok(match verdict {
            Some(Verdict { approved: true, by, .. }) => Ok(by),
            Some(_) => Err(Refusal::Policy(format!("the agency has declined request {id}"))),
            None => Err(Refusal::AwaitsApproval { request: id, approver }),
        })
    }

    fn save(&self, request: &DataRequest) -> anyhow::Result<()> {
        let path = self.path_of(request);
        let json = serde_json::to_vec(request)?;
        fs::create_dir_all(&self.folder)
            .and_then(|()| write_private(&path, &json))
            .with_context(|| path.display().to_string())
    }
}
