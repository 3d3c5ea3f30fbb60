//! Why an agency gave no whole answer, and what that is to whoever asked.

use std::fmt::Debug;

use citypro_model::question::Refusal;

use crate::error::Error;

#[derive(Debug, Clone, thiserror::Error)]
pub enum AgencyFault {
    #[error("agency `{agency}` does not give `{subject}`: {refusal}")]
    Refused { agency: String, subject: String, refusal: Refusal },
    #[error("agency `{agency}` is unreachable: its edge `{edge}` {cause}")]
    Unreachable { agency: String, edge: String, cause: &'static str },
}

impl AgencyFault {
    pub fn to_error(&self) -> Error {
        let text = self.to_string();
        match self {
            Self::Refused { refusal: Refusal::Policy(_), .. } => Error::Forbidden(text),
            Self::Refused { refusal: Refusal::TooOften(_), .. } => Error::TooOften(text),
            Self::Refused { refusal: Refusal::AwaitsApproval { .. }, .. } => Error::Conflict(text),
            Self::Refused { refusal: Refusal::Invalid(_), .. } => Error::Invalid(text),
            Self::Refused { refusal: Refusal::Failed(_), .. } | Self::Unreachable { .. } => Error::Unavailable(text),
        }
    }
}
