//! `citypro edge requests`

use citypro_edge::Requests;
use citypro_model::api::DataRequest;
use clap::Args;

use super::Failure;
use super::choosing::OneEdge;
use crate::server::announce;

#[derive(Args)]
pub struct Decide {
    #[command(flatten)]
    of: OneEdge,
    /// Let this request run, for the next hour
    #[arg(long, value_name = "ID", conflicts_with = "decline")]
    approve: Option<String>,
    /// Refuse this request
    #[arg(long, value_name = "ID")]
    decline: Option<String>,
    /// Who decides, for the edge's log
    #[arg(long, value_name = "NAME", env = "USER", default_value = "someone at the edge")]
    by: String,
}

impl Decide {
    pub fn run(&self) -> Result<(), Failure> {
        let requests = Requests::in_folder(&self.of.find()?.folder);
        let shown = match self.approve.as_ref().or(self.decline.as_ref()) {
            Some(id) => vec![requests.decide(id, self.approve.is_some(), &self.by).map_err(Failure::wrong)?],
            None => requests.list()?,
        };
        if shown.is_empty() {
            eprintln!("no request is waiting");
        }
        for DataRequest { id, user, purpose, question, asked_at, verdict, .. } in shown {
            let state = verdict.map_or("waiting".into(), |verdict| {
                format!("{} by {:?}", if verdict.approved { "approved" } else { "declined" }, verdict.by)
            });
            // The core wrote the question, and it must not be able to redraw the screen.
            let (question, at) = (question.replace(char::is_control, " "), asked_at.format("%F %T UTC"));
            announce(format_args!("{id}  {state}\n  {user:?} asked on {at}, for {purpose:?}\n  {question}"));
        }
        Ok(())
    }
}
