//! Which failures a retry can mend.

use citypro_broker::BrokerError;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

#[test]
fn an_outage_of_kafka_is_retryable_and_a_denial_is_not() {
    let failure = |cause: KafkaError| BrokerError::Kafka { servers: "kafka:9092".into(), cause: cause.into() };
    assert!(failure(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut)).is_retryable());
    assert!(!failure(KafkaError::MessageProduction(RDKafkaErrorCode::TopicAuthorizationFailed)).is_retryable());
    assert!(!failure(KafkaError::AdminOp(RDKafkaErrorCode::PolicyViolation)).is_retryable());
}
