//! The flags that let people sign in through an OpenID Connect provider.

use std::path::PathBuf;

use citypro_core::OpenIdProvider;
use clap::Args;

use crate::failure::Failure;

const SECRET_VARIABLE: &str = "CITYPRO_OPENID_SECRET";

#[derive(Args)]
#[command(next_help_heading = "Signing in with OpenID Connect")]
pub struct OpenIdOptions {
    /// The provider's issuer
    #[arg(long, value_name = "URL", env = "CITYPRO_OPENID_ISSUER", requires = "openid_client")]
    openid_issuer: Option<String>,
    /// The client id that the provider gave this core
    #[arg(long, value_name = "ID", env = "CITYPRO_OPENID_CLIENT", requires = "openid_issuer")]
    openid_client: Option<String>,
    /// Holds the client's secret [default: $CITYPRO_OPENID_SECRET]
    #[arg(long, value_name = "FILE", requires = "openid_issuer")]
    openid_secret_file: Option<PathBuf>,
}

impl OpenIdOptions {
    pub fn provider(&self, public_url: &str) -> Result<Option<OpenIdProvider>, Failure> {
        let (Some(issuer), Some(client)) = (&self.openid_issuer, &self.openid_client) else { return Ok(None) };
        let secret = match &self.openid_secret_file {
            Some(file) => std::fs::read_to_string(file).map_err(|cause| format!("{}: {cause}", file.display())),
            None => std::env::var(SECRET_VARIABLE)
                .map_err(|_| format!("give the OpenID client's secret in --openid-secret-file or ${SECRET_VARIABLE}")),
        };
        let secret = secret.map_err(Failure::wrong)?;
        citypro_crypto::tls::choose_provider();
        let provider = OpenIdProvider::new(issuer, client, secret.trim(), public_url);
        provider.map(Some).map_err(|cause| Failure::wrong(format!("--openid-issuer or --public-url: {cause:#}")))
    }
}
