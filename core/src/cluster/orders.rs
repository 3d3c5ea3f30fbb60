//! What an administrator can tell the cluster to do.

use std::time::Duration;

use citypro_model::api::{ForcedMove, Policy};
use citypro_model::name::did_you_mean;
use citypro_store::cluster;
use citypro_store::cluster::fitness::Fitness;
use citypro_store::cluster::placements::{self, Order};
use citypro_store::cluster::workers::{self, Member};
use citypro_store::{Counter, Store};
use sqlx::AnyConnection;

use crate::audit;
use crate::error::{Error, Result};

/// Long enough that balancing does not seem to undo the order, and short enough that a forgotten one does no harm.
const FORCED_STAY: Duration = Duration::from_secs(3600);

pub enum ClusterOrder {
    Drain(String),
    Resume(String),
    Move(ForcedMove),
    Policy(Policy),
}

impl ClusterOrder {
    pub async fn give(self, store: &Store, actor: &str) -> Result<()> {
        let mut transaction = store.write_briefly().await?;
        // Holds off the coordinator, and other orders.
        Counter::Placement.raise(&mut transaction, 0).await?;
        let members = workers::list(&mut transaction).await?;
        let (action, subject) = match self {
            Self::Drain(name) => {
                let drained = find(&members, &name)?;
                if !members.iter().any(|other| other.takes_rules() && other.name != name) {
                    let advice = "start another `citypro cep` first";
                    return Err(Error::Conflict(format!("no other worker could take the rules of `{name}`; {advice}")));
                }
                require_other_homes(&mut transaction, drained, &members).await?;
                workers::set_draining(&mut transaction, &name, true).await?;
                ("drain worker", name)
            }
            Self::Resume(name) => {
                workers::set_draining(&mut transaction, &find(&members, &name)?.name, false).await?;
                ("resume worker", name)
            }
            Self::Move(ForcedMove { rule, to }) => {
                force_move(&mut transaction, &rule, find(&members, &to)?, actor).await?;
                ("move rule", format!("{rule} to {to}"))
            }
            Self::Policy(policy) => {
                cluster::set_policy(&mut transaction, policy).await?;
                ("set placement policy", policy.to_string())
            }
        };
        audit::record(&mut transaction, actor, action, &subject, None).await?;
        Ok(transaction.commit().await?)
    }
}

fn find<'a>(members: &'a [Member], name: &str) -> Result<&'a Member> {
    members.iter().find(|member| member.name == name).ok_or_else(|| {
        let hint = did_you_mean(name, members.iter().map(|member| member.name.as_str()));
        Error::NotFound(format!("there is no worker {name:?}{hint}"))
    })
}

/// A drain that could never end is refused.
async fn require_other_homes(transaction: &mut AnyConnection, drained: &Member, members: &[Member]) -> Result<()> {
    let (rules, loads) = (placements::rules(transaction).await?, workers::loads(transaction).await?);
    let fitness = Fitness::new(&loads, &rules);
    let others = members.iter().filter(|other| other.name != drained.name);
    match rules.iter().find(|rule| rule.is_on(drained) && !others.clone().any(|other| fitness.can_take(rule, other))) {
        None => Ok(()),
        Some(rule) => Err(Error::Conflict(format!(
            "no other worker could take rule `{}`; start another with the {} engine first",
            rule.name, drained.engine
        ))),
    }
}

async fn force_move(transaction: &mut AnyConnection, name: &str, to: &Member, actor: &str) -> Result<()> {
    let rules = placements::rules(transaction).await?;
    let rule = rules.iter().find(|rule| rule.name == name).ok_or_else(|| {
        let hint = did_you_mean(name, rules.iter().map(|rule| rule.name.as_str()));
        Error::NotFound(format!("no rule {name:?} runs in the cluster{hint}"))
    })?;
    if !to.takes_rules() {
        let state = match to {
            Member { is_alive: false, .. } => "has gone",
            Member { is_draining: true, .. } => "is being drained",
            _ => "has its engine down",
        };
        return Err(Error::Conflict(format!("worker `{}` {state}, and takes no rules", to.name)));
    }
    if rule.is_on(to) {
        return Ok(());
    }
    let loads = workers::loads(transaction).await?;
    if let Some(obstacle) = Fitness::new(&loads, &rules).obstacle(rule, to) {
        return Err(Error::Conflict(format!("rule `{name}` cannot move to `{}`: {obstacle}", to.name)));
    }
    let order = Order { rule, to: &to.name, reason: format!("{actor} moved it") };
    match placements::carry_out(transaction, &[order], FORCED_STAY).await? {
        0 => Err(Error::Conflict(format!("rule `{name}` has just changed hands; ask again"))),
        _ => Ok(()),
    }
}
