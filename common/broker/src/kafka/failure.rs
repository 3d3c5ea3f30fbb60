//! What can go wrong with Kafka.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum KafkaFailure {
    #[error(transparent)]
    Client(#[from] KafkaError),
    #[error("the topic's settings cannot be read; it must exist, and this user needs DescribeConfigs on it")]
    NotDescribed,
    #[error(
        "the topic's settings were not changed; this user needs AlterConfigs on it, and Kafka must allow the values"
    )]
    NotAltered,
}

impl KafkaFailure {
    /// An error that is not known to last is taken for an outage.
    pub(crate) fn is_retryable(&self) -> bool {
        match self {
            Self::Client(KafkaError::ClientConfig(..)) | Self::NotDescribed | Self::NotAltered => false,
            Self::Client(KafkaError::AdminOp(code)) => !is_refusal(*code),
            Self::Client(error) => !error.rdkafka_error_code().is_some_and(is_refusal),
        }
    }
}

fn is_refusal(code: RDKafkaErrorCode) -> bool {
    matches!(
        code,
        RDKafkaErrorCode::Authentication
            | RDKafkaErrorCode::SaslAuthenticationFailed
            | RDKafkaErrorCode::TopicAuthorizationFailed
            | RDKafkaErrorCode::ClusterAuthorizationFailed
            | RDKafkaErrorCode::MessageSizeTooLarge
            | RDKafkaErrorCode::InvalidTopic
            | RDKafkaErrorCode::PolicyViolation
    )
}

/// A line of librdkafka's settings that cannot be used. It never quotes a value, which may be a password.
#[derive(Debug, thiserror::Error)]
pub enum PropertyError {
    #[error("line {line}: write NAME=VALUE")]
    Malformed { line: usize },
    #[error("line {line}: librdkafka has no such setting, or takes no such value for it")]
    Rejected { line: usize },
}
