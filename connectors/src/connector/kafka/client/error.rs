//! Errors from librdkafka and the brokers, and which of them are worth a retry.
//!
//! An error is fatal exactly if there is a hint that tells the user how to mend it. Any other error is retried.

use rdkafka::error::KafkaError;
pub(crate) use rdkafka::error::RDKafkaErrorCode as ErrorCode;
use weir_exec::Error;

/// The hint for a partition whose log is corrupt.
pub(crate) const DAMAGE_HINT: &str = "check the partition with another client, and restore it from a sound replica; or \
    delete its records up to the end of the damage, and run with `purged: skip` on the source";

/// An error that a Kafka client has reported. Unlike rdkafka's own errors, it always has a code.
#[derive(Clone)]
pub(crate) struct ClientError {
    pub code: ErrorCode,
    pub text: String,
}

impl ClientError {
    /// Whether a retry would only meet the same error.
    pub(crate) fn is_fatal(&self) -> bool {
        self.fatal_hint().is_some()
    }

    /// What the user must do about this error. It is None if a retry may help.
    pub(crate) fn fatal_hint(&self) -> Option<&'static str> {
        Some(match self.code {
            ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge | ErrorCode::InvalidMessageSize => {
                "raise `message.max.bytes` in `options:` and the topic's `max.message.bytes`; if no single message is \
                 over the topic's limit, lower `batch.size` in `options:`"
            }
            ErrorCode::InvalidRecord | ErrorCode::InvalidTimestamp | ErrorCode::PolicyViolation => {
                "check the topic's settings; a compacted topic takes only messages with a key, which `key: […]` gives"
            }
            ErrorCode::TopicAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => {
                "grant this user access to the topic"
            }
            ErrorCode::GroupAuthorizationFailed | ErrorCode::TransactionalIdAuthorizationFailed => {
                "grant this user the groups and transactional ids that start with `weir-`"
            }
            ErrorCode::InvalidTransactionTimeout => {
                "set `transaction.timeout.ms` in `options:` to the broker's `transaction.max.timeout.ms` or less"
            }
            ErrorCode::BadMessage | ErrorCode::BadCompression | ErrorCode::InvalidMessage => DAMAGE_HINT,
            ErrorCode::UnsupportedFeature
            | ErrorCode::UnsupportedVersion
            | ErrorCode::UnsupportedForMessageFormat
            | ErrorCode::UnsupportedCompressionType
            | ErrorCode::NotImplemented => "check the broker's version, and the topic's message format",
            ErrorCode::InvalidConfig
            | ErrorCode::InvalidArgument
            | ErrorCode::InvalidTopic
            | ErrorCode::InvalidGroupId => "check the connector's arguments and its `options:`",
            _ => return None,
        })
    }

    /// What the user should check, if the broker was reached but authentication or TLS failed.
    pub(crate) fn login_hint(&self) -> Option<&'static str> {
        match self.code {
            ErrorCode::Authentication | ErrorCode::SaslAuthenticationFailed | ErrorCode::UnsupportedSASLMechanism => {
                Some("check `sasl.username`, `sasl.password` and `sasl.mechanism` in `options:`")
            }
            ErrorCode::SSL => Some("check `security.protocol` and `ssl.ca.location` in `options:`"),
            _ => None,
        }
    }

    pub(crate) fn is_missing_topic(&self) -> bool {
        matches!(self.code, ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopic)
    }

    /// Whether the offset to fetch no longer exists, because of retention or log truncation.
    pub(crate) fn is_lost_offset(&self) -> bool {
        matches!(self.code, ErrorCode::AutoOffsetReset | ErrorCode::OffsetOutOfRange | ErrorCode::LogTruncation)
    }

    /// Whether the broker has fenced this producer, so that it can write no more.
    pub(crate) fn is_fenced(&self) -> bool {
        matches!(self.code, ErrorCode::Fenced | ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch)
    }
}

impl From<ErrorCode> for ClientError {
    fn from(code: ErrorCode) -> Self {
        ClientError { code, text: code.to_string() }
    }
}

impl From<KafkaError> for ClientError {
    fn from(error: KafkaError) -> Self {
        match error {
            KafkaError::Transaction(error) => ClientError { code: error.code(), text: error.string() },
            // rdkafka's own text would add the property's value, which may be a secret.
            KafkaError::ClientConfig(_, text, ..) | KafkaError::ClientCreation(text) => {
                ClientError { code: ErrorCode::InvalidConfig, text }
            }
            other => match other.rdkafka_error_code() {
                Some(code) => code.into(),
                None => ClientError { code: ErrorCode::InvalidArgument, text: other.to_string() },
            },
        }
    }
}

/// The outcome of one try at something that may be retried.
pub(crate) type KafkaAttempt<T> = Result<T, KafkaFailure>;

/// Why one try has failed.
pub(crate) enum KafkaFailure {
    /// The client has reported an error, which may be worth a retry.
    Kafka(ClientError),
    /// The run must end, whatever the broker does next.
    Fatal(Error),
}

impl From<ClientError> for KafkaFailure {
    fn from(error: ClientError) -> Self {
        KafkaFailure::Kafka(error)
    }
}

impl From<KafkaError> for KafkaFailure {
    fn from(error: KafkaError) -> Self {
        KafkaFailure::Kafka(error.into())
    }
}

impl From<Error> for KafkaFailure {
    fn from(error: Error) -> Self {
        KafkaFailure::Fatal(error)
    }
}
