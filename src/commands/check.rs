//! `citypro check`

use std::time::Duration;

use citypro_engine::Plan;
use citypro_model::time::Span;
use clap::Args;

use super::Failure;
use super::rule_files::RuleOptions;
use crate::server::announce;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    rules: RuleOptions,
}

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        let contracts = self.rules.contracts()?;
        let (mut refusals, total) = (Vec::new(), self.rules.files.len());
        for rule in self.rules.compile(&contracts)? {
            match rule {
                Ok((name, plan)) => announce(describe(&name, &plan)),
                Err(refusal) => refusals.push(refusal.to_string()),
            }
        }
        match &refusals[..] {
            [] => Ok(()),
            [refusal] => Err(Failure::wrong(refusal)),
            _ => Err(Failure::wrong(format!(
                "{} of {total} rules are wrong\n\n{}",
                refusals.len(),
                refusals.join("\n\n")
            ))),
        }
    }
}

fn describe(name: &str, plan: &Plan) -> String {
    let place = match plan.feeds() {
        _ if plan.is_stateless() => "on every edge that has its feeds",
        [_] => "on the edge if its feed has only one, otherwise in the cluster",
        _ => "on the edge if one edge alone has all its feeds, otherwise in the cluster",
    };
    let schema = plan.schema();
    let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let (read, columns, state) =
        ([plan.feeds(), plan.tables()].concat().join(", "), columns.join(", "), plan.describe_state());
    let moves = match plan.portable().map(|portable| portable.reach()) {
        Err(cause) => format!("to no other engine, since {cause}"),
        Ok(None) => "to no other engine once it has run, since it can depend on rows of any age".into(),
        Ok(Some(reach)) => {
            let span = Span(Duration::from_millis(reach.span().unsigned_abs().div_ceil(1_000)));
            format!("to any engine that accepts it, by reading {span} of its feeds again")
        }
    };
    format!("{name}: valid\n  reads  {read}\n  gives  {columns}\n  runs   {place}\n  state  {state}\n  moves  {moves}")
}
