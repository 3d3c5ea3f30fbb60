//! `citypro plan`, `apply` and `export`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use citypro_core::{Action, Error, Mode, Plan, Step, apply_city_file, export_city, last_applied_file};
use citypro_model::api::Effect;
use citypro_store::Store;
use clap::Args;

use super::Failure;
use super::input::output_failure;
use crate::city::{LoadedCity, write_export};
use crate::server;
use crate::server::database::{Location, OPERATOR};

#[derive(Args)]
pub struct PlanCommand {
    /// The city file
    #[arg(value_name = "CITY.toml")]
    city: PathBuf,
    #[command(flatten)]
    location: Location,
}

impl PlanCommand {
    pub fn run(self) -> Result<(), Failure> {
        server::run(async {
            let scratch = tempfile::tempdir()?;
            let store = if self.location.has_database() {
                self.location.store_of_this_version().await?
            } else {
                eprintln!("{} holds no city, so this is what a first start would do.", self.location.data.display());
                Store::sqlite(&scratch.path().join("empty")).await?
            };
            carry_out(store, &self.city, Mode::Plan).await.map(drop)
        })
    }
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    of: PlanCommand,
    /// Go ahead even if that deletes something, or loses rows, a rule's state or someone's edit
    #[arg(long)]
    destroy: bool,
}

impl Apply {
    pub fn run(self) -> Result<(), Failure> {
        server::run(async {
            let mode = if self.destroy { Mode::Apply } else { Mode::ApplyIfSafe };
            if !carry_out(self.of.location.store_of_this_version().await?, &self.of.city, mode).await?.is_applied {
                return Err(Failure::wrong(
                    "nothing was applied, since the steps marked `!` lose something; to go ahead, add --destroy",
                ));
            }
            writeln!(io::stdout(), "Applied.").map_err(output_failure)
        })
    }
}

async fn carry_out(store: Store, path: &Path, mode: Mode) -> Result<Plan, Failure> {
    let loaded = LoadedCity::load(path)?;
    let city = loaded.for_the_core()?;
    // On a worker's stack, since planning rules needs more than this thread may have.
    let applying = tokio::spawn(async move { apply_city_file(&store, &city, mode).await });
    let plan = applying.await?.map_err(|error| match error {
        Error::Invalid(cause) | Error::Conflict(cause) => loaded.wrong(cause),
        other => anyhow::Error::from(other).into(),
    })?;
    print(&plan, &mut io::stdout().lock()).map_err(output_failure)?;
    Ok(plan)
}

fn print(plan: &Plan, out: &mut impl Write) -> io::Result<()> {
    let mark = |loses: bool| if loses { '!' } else { ' ' };
    for step @ Step { action, kind, name, details } in &plan.steps {
        let verb = match action {
            Action::Add => "add",
            Action::Change => "change",
            Action::Delete => "delete",
        };
        writeln!(out, "{} {verb:6} {kind} {name}", mark(step.loses_something()))?;
        for detail in details {
            writeln!(out, "{}        {}", mark(detail.effect == Effect::Destroys), detail.text)?;
        }
    }
    for removed in &plan.left_removed {
        writeln!(
            out,
            "  The {removed} has been removed, and stays so. Restore it in the dashboard, or take it out of the file."
        )?;
    }
    let count = |action| plan.steps.iter().filter(|step| step.action == action).count();
    match [Action::Add, Action::Change, Action::Delete].map(count) {
        [0, 0, 0] => writeln!(out, "The file changes nothing in the core."),
        [added, changed, deleted] => writeln!(out, "{added} to add, {changed} to change, {deleted} to delete."),
    }
}

#[derive(Args)]
pub struct Export {
    /// A new or empty folder, for city.toml and the files that it names
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    location: Location,
}

impl Export {
    pub fn run(self) -> Result<(), Failure> {
        if self.folder.is_file() || self.folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Failure::wrong(format!("{} is not empty; give a new folder", self.folder.display())));
        }
        server::run(async {
            let store = self.location.store_of_this_version().await?;
            let applied = last_applied_file(&store).await?.and_then(|(path, _)| {
                let lacking =
                    |cause: &Failure| eprintln!("warning: the export has no sources, datasets or keys, since {cause}");
                LoadedCity::load(&path).inspect_err(lacking).ok()
            });
            let file = write_export(&export_city(&store, OPERATOR).await?, applied.as_ref(), &self.folder)?;
            writeln!(io::stdout(), "{}", file.display()).map_err(output_failure)
        })
    }
}
