//! `citypro cluster`

mod status;

use std::io::Write;
use std::time::Duration;

use citypro_core::{ClusterOrder, Error, cluster_status};
use citypro_model::api::{ClusterFilter, ForcedMove, Policy, WorkerState};
use citypro_store::Store;
use clap::{Args, Subcommand};

use self::status::Status;
use super::Failure;
use crate::server;
use crate::server::database::{Location, OPERATOR};

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Print each worker's use of its resources, each rule's place, cost and lag, and the latest moves
    Status(Status),
    /// Move every rule off a worker, and wait until it has none
    Drain(OneWorker),
    /// Let a drained worker take rules again
    Resume(OneWorker),
    /// Move a rule, with its state, or to another engine by replaying its feeds. Balancing then leaves it alone for an hour
    Move {
        /// The rule's name
        rule: String,
        #[command(flatten)]
        to: OneWorker,
    },
    /// Choose how rules are placed from now on
    Policy {
        /// adaptive, which follows measured load; or a baseline to compare it with: round_robin, sctxpf or visiri
        policy: Policy,
        #[command(flatten)]
        location: Location,
    },
}

#[derive(Args)]
pub struct OneWorker {
    /// The worker's name
    worker: String,
    #[command(flatten)]
    location: Location,
}

impl ClusterCommand {
    pub fn run(self) -> Result<(), Failure> {
        server::run(async {
            let (order, location) = match self {
                Self::Status(command) => return command.print().await,
                Self::Drain(OneWorker { worker, location }) => return drain(&location.store().await?, worker).await,
                Self::Resume(OneWorker { worker, location }) => (ClusterOrder::Resume(worker), location),
                Self::Move { rule, to } => (ClusterOrder::Move(ForcedMove { rule, to: to.worker }), to.location),
                Self::Policy { policy, location } => (ClusterOrder::Policy(policy), location),
            };
            order.give(&location.store().await?, OPERATOR).await.map_err(failure)
        })
    }
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Invalid(cause) | Error::NotFound(cause) => Failure::Wrong(cause),
        other => anyhow::Error::from(other).into(),
    }
}

async fn drain(store: &Store, name: String) -> Result<(), Failure> {
    ClusterOrder::Drain(name.clone()).give(store, OPERATOR).await.map_err(failure)?;
    eprintln!("Waiting for `{name}` to give up its rules");
    loop {
        let cluster = cluster_status(store, &ClusterFilter::default(), |_| false).await.map_err(failure)?;
        match cluster.workers.iter().find(|worker| worker.name == name).filter(|worker| worker.rules > 0) {
            None => return Ok(writeln!(std::io::stdout(), "`{name}` has no rules, and can be stopped")?),
            Some(worker) if matches!(worker.state, WorkerState::Running | WorkerState::EngineDown) => {
                return Err(anyhow::anyhow!("`{name}` has been resumed or restarted, and has rules still").into());
            }
            Some(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}
