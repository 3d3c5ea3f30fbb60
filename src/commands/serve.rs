//! `citypro up` and `citypro core`

use std::net::SocketAddr;
use std::path::PathBuf;

use citypro_core::Channels;
use clap::Args;

use super::Failure;
use crate::city::LoadedCity;
use crate::server::backend::BackendOptions;
use crate::server::lost_database::has_had_a_core;
use crate::server::mail::MailOptions;
use crate::server::openid::OpenIdOptions;
use crate::server::platform::{DEFAULT_LISTEN, Platform};
use crate::server::{self, DEFAULT_DATA, Exposure};

#[derive(Args)]
#[command(
    after_help = "At a first start, `admin` gets the password in $CITYPRO_ADMIN_PASSWORD, or else one that is printed once."
)]
pub struct CoreOptions {
    /// Names the city's feeds, rules, reference tables and map layers
    #[arg(value_name = "CITY.toml")]
    city: Option<PathBuf>,
    /// Where to serve the dashboard and the API; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// Also answer read-only SQL over PostgreSQL's protocol, for psql and BI tools
    #[arg(long, value_name = "ADDR")]
    postgres_listen: Option<SocketAddr>,
    /// Where to keep data
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    exposure: Exposure,
    /// Give `admin` every role again, and the password in $CITYPRO_ADMIN_PASSWORD or else a new one
    #[arg(long)]
    reset_admin: bool,
    /// Where browsers find this core, for links in notifications and for OpenID's redirect to
    /// URL/api/v1/openid/callback [default: the address that it listens on]
    #[arg(long, value_name = "URL", env = "CITYPRO_PUBLIC_URL", help_heading = None)]
    public_url: Option<String>,
    /// To run beside other cores: where they reach this one. Each needs a copy of the first's core/identity.v1.key
    #[arg(long, value_name = "URL", requires_all = ["broker", "database", "storage"], help_heading = None)]
    peer_url: Option<reqwest::Url>,
    #[command(flatten)]
    openid: OpenIdOptions,
    #[command(flatten)]
    mail: MailOptions,
}

impl CoreOptions {
    /// With `is_whole`, a worker and the file's edges run in this process too.
    pub fn run(self, is_whole: bool) -> Result<(), Failure> {
        server::run(async {
            // A city that has run may have feeds that its file does not name.
            let load =
                if has_had_a_core(&self.data) { LoadedCity::load_readable_feeds } else { LoadedCity::load_sound_feeds };
            let city = self.city.as_deref().map(load).transpose()?;
            let peer_url = self.peer_url.as_ref().map(|url| self.exposure.check_peer(url).map(|()| url)).transpose()?;
            let mut platform =
                Platform::open(self.listen, &self.exposure, &self.data, &self.backend, city.as_ref(), peer_url).await?;
            let public_url = self.public_url.clone().unwrap_or(platform.server.url()?);
            if let Some(provider) = self.openid.provider(&public_url)? {
                platform.core.offer_openid(provider);
            }
            if let Some(address) = self.postgres_listen {
                platform.serve_postgres(address, &self.exposure).await?;
            }
            platform.start_notifying(Channels { public_url, mailer: self.mail.mailer()? });
            // No other process could reach the embedded defaults, and the cluster's rules would never run.
            if is_whole || !platform.backend.is_shared {
                platform.backend.host_worker(Default::default(), &self.data, &mut platform.server)?;
            }
            if is_whole {
                platform.host_edges(city, &self.data).await?;
            }
            let invented = platform.admit_admin(self.reset_admin).await?;
            platform
                .serve(
                    invented
                        .map(|password| format!("Sign in as admin with password {password} (shown only this once)")),
                )
                .await
        })
    }
}
