//! `citypro demo`

use std::net::SocketAddr;
use std::path::PathBuf;

use citypro_core::Channels;
use citypro_crypto::keys::SigningKey;
use citypro_runtime::folder::FolderLock;
use clap::Parser;

use super::Failure;
use crate::city::LoadedCity;
use crate::server::backend::BackendOptions;
use crate::server::platform::{DEFAULT_LISTEN, PASSWORD_VARIABLE, Platform, given_password};
use crate::server::{self, Exposure};

#[derive(Parser)]
pub struct Demo {
    /// Where to serve the dashboard and the API; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// Also answer read-only SQL over PostgreSQL's protocol, for psql and BI tools
    #[arg(long, value_name = "ADDR")]
    postgres_listen: Option<SocketAddr>,
    /// Where to keep data [default: a temporary folder, removed at the end]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    exposure: Exposure,
    /// Give `admin` every role again, and the password in $CITYPRO_ADMIN_PASSWORD or else a new one
    #[arg(long)]
    reset_admin: bool,
    /// Decides the city's map and what happens in it
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Demo {
    pub fn run(self) -> Result<(), Failure> {
        let temporary = tempfile::Builder::new().prefix("citypro-demo-").tempdir()?;
        let data = self.data.as_deref().unwrap_or(temporary.path());
        let is_new = !data.join("core").exists();
        if !is_new && !data.join("demo").exists() {
            return Err(Failure::wrong(format!(
                "{} holds a real city's data; give the demo another --data",
                data.display()
            )));
        }
        server::run(async {
            let (demo, _lock) = (citypro_demo::Demo::new(self.seed), FolderLock::take(&data.join("demo"))?);
            SigningKey::load_or_generate(&data.join("demo/phones.key"))?;
            let city = LoadedCity::load(&demo.write_city(data.join("demo"))?)?;
            demo.write_databases(data.join("demo")).await?;
            let mut platform =
                Platform::open(self.listen, &self.exposure, data, &self.backend, Some(&city), None).await?;
            if let Some(address) = self.postgres_listen {
                platform.serve_postgres(address, &self.exposure).await?;
            }
            platform.start_notifying(Channels { public_url: platform.server.url()?, mailer: None });
            platform.backend.host_worker(Default::default(), data, &mut platform.server)?;
            let sources = platform.host_edges(Some(city), data).await?;
            let (resume_from, stop) = (platform.core.latest_event().await?, platform.server.stop.clone());
            platform.server.spawn(demo.run(sources, resume_from, stop));
            let password = match (platform.admit_admin(self.reset_admin).await?, given_password()) {
                (Some(invented), _) => format!("password {invented}"),
                (None, Some(_)) if is_new || self.reset_admin => format!("the password in ${PASSWORD_VARIABLE}"),
                (None, _) => "the same password as before, or start again with --reset-admin".into(),
            };
            platform.serve(Some(format!("The city is simulated. Sign in as admin with {password}"))).await
        })
    }
}
