//! The flags that let the core send e-mail.

use citypro_core::Mailer;
use clap::Args;

use crate::failure::Failure;

#[derive(Args)]
#[command(next_help_heading = "Sending e-mail")]
pub struct MailOptions {
    /// The mail server: smtps://USER:PASSWORD@HOST, or smtp://…?tls=required for STARTTLS
    #[arg(long, value_name = "URL", env = "CITYPRO_SMTP", hide_env_values = true, requires = "mail_from")]
    smtp: Option<String>,
    /// The address that notifications come from
    #[arg(long, value_name = "ADDRESS", env = "CITYPRO_MAIL_FROM", requires = "smtp")]
    mail_from: Option<String>,
}

impl MailOptions {
    pub fn mailer(&self) -> Result<Option<Mailer>, Failure> {
        let mailer = self.smtp.as_ref().zip(self.mail_from.as_ref()).map(|(server, from)| Mailer::new(server, from));
        mailer.transpose().map_err(|cause| Failure::wrong(format!("--smtp or --mail-from: {cause:#}")))
    }
}
