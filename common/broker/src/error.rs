//! Why a broker did not do as it was asked, and whether asking again can help.

use citypro_runtime::FolderError;
use citypro_runtime::retry::Backoff;

use crate::Topic;
use crate::kafka::KafkaFailure;

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error("message {offset} of {topic} was written by a newer CityPro; upgrade this one")]
    NewerMessage { topic: Topic, offset: u64 },
    #[error("Kafka at {servers}: {cause}")]
    Kafka { servers: String, cause: KafkaFailure },
    #[error("the keyring cannot be read: {0}")]
    Keyring(Cause),
    /// Whatever stands in for a broker, such as the link to the core, has failed for now.
    #[error(transparent)]
    Unavailable(Cause),
    /// It will give the same answer until someone acts.
    #[error(transparent)]
    Refused(Cause),
}

impl BrokerError {
    /// Whether the same request may succeed with nobody's help.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Folder(FolderError::NewerFormat(_)) | Self::NewerMessage { .. } | Self::Refused(_) => false,
            Self::Folder(_) | Self::Keyring(_) | Self::Unavailable(_) => true,
            Self::Kafka { cause, .. } => cause.is_retryable(),
        }
    }
}

/// Pauses before the next try. Even a message that is refused for good is kept and tried again, since someone may yet
/// grant the right or upgrade the process. So that they do, it is logged as an error.
pub async fn back_off(backoff: &mut Backoff, error: anyhow::Error) {
    if error.downcast_ref().is_none_or(BrokerError::is_retryable) {
        backoff.after(error).await;
    } else {
        backoff.after_refusal(error).await;
    }
}
