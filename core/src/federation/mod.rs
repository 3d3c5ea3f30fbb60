//! Questions to agencies, about what they have not sent.
//!
//! The core plans and audits a question, and the edge judges it. Nothing here can widen what an agency allows.

mod asking;
mod exchange;
pub mod offers;
mod reports;
mod requests;

use citypro_model::question::Refusal;

pub use self::asking::Asking;
pub use self::exchange::Exchange;
pub use self::reports::check_links;
pub use self::requests::Occasion;
use crate::error::ApiError;
use crate::http::Routes;

pub fn routes() -> Routes {
    reports::routes().merge(requests::routes())
}

/// Why an agency gave no whole answer.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AgencyFault {
    #[error("agency `{agency}` does not give `{subject}`: {refusal}")]
    Refused { agency: String, subject: String, refusal: Refusal },
    #[error("agency `{agency}` is unreachable: its edge `{edge}` {cause}")]
    Unreachable { agency: String, edge: String, cause: &'static str },
}

impl AgencyFault {
    pub fn to_api_error(&self) -> ApiError {
        let text = self.to_string();
        match self {
            Self::Refused { refusal: Refusal::Policy(_), .. } => ApiError::Forbidden(text),
            Self::Refused { refusal: Refusal::TooOften(_), .. } => ApiError::TooOften(text),
            Self::Refused { refusal: Refusal::AwaitsApproval { .. }, .. } => ApiError::Conflict(text),
            Self::Refused { refusal: Refusal::Invalid(_), .. } => ApiError::Invalid(text),
            Self::Refused { refusal: Refusal::Failed(_), .. } | Self::Unreachable { .. } => ApiError::Unavailable(text),
        }
    }
}
