//! `citypro acls`

use std::collections::BTreeSet;
use std::path::PathBuf;

use citypro_broker::Topic;
use clap::Args;

use super::Failure;
use crate::city::LoadedCity;
use crate::server::announce;

#[derive(Args)]
pub struct Acls {
    /// Names the city's feeds and their edges
    #[arg(value_name = "CITY.toml")]
    city: PathBuf,
}

impl Acls {
    /// Names are checked, so none needs quoting.
    pub fn run(self) -> Result<(), Failure> {
        let allow = |user: &str, operations: &[&str], resource: &str| {
            let operations: String = operations.iter().map(|operation| format!(" --operation {operation}")).collect();
            announce(format_args!(
                "kafka-acls.sh \"$@\" --add --allow-principal User:citypro-{user}{operations} {resource}"
            ));
        };
        let city = LoadedCity::load(&self.city)?.for_the_core()?;
        let alerts = format!("--topic {}", Topic::Alerts);
        announce(
            "#!/bin/sh\n# Run this with the options that reach Kafka, such as: --bootstrap-server HOST:PORT --command-config FILE\nset -e",
        );
        allow(
            "core",
            &["Create", "Read", "Write", "DescribeConfigs", "AlterConfigs"],
            "--topic citypro. --resource-pattern-type prefixed",
        );
        allow("core", &["Delete"], &alerts);
        allow("cep", &["Read"], "--topic citypro.feed. --resource-pattern-type prefixed");
        allow("cep", &["Write"], &alerts);
        for user in ["core", "cep"] {
            allow(user, &["Describe"], "--group citypro");
        }
        for feed in city.feeds.iter().filter(|feed| !feed.is_withheld) {
            allow(
                &format!("edge-{}", feed.edge),
                &["Write"],
                &format!("--topic {}", Topic::Feed(feed.contract.feed.clone())),
            );
        }
        for edge in city.feeds.iter().map(|feed| &feed.edge).collect::<BTreeSet<_>>() {
            allow(&format!("edge-{edge}"), &["Write"], &alerts);
        }
        Ok(())
    }
}
