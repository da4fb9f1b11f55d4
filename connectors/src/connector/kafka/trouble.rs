//! What can go wrong with Kafka, and which of it is worth another try.

use rdkafka::error::KafkaError;
pub use rdkafka::error::RDKafkaErrorCode as Code;
use weir_exec::Error;

pub const DAMAGE_HINT: &str = "check the partition with another client, and restore it from a sound replica; or \
    delete its records up to the end of the damage, and run with `purged: skip` on the source";

#[derive(Clone)]
pub struct Trouble {
    pub code: Code,
    pub text: String,
}

impl Trouble {
    /// What the user must do, if trying again cannot help.
    pub fn remedy(&self) -> Option<&'static str> {
        Some(match self.code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize => {
                "raise `message.max.bytes` in `options:` and the topic's `max.message.bytes`; if no single message is \
                 over the topic's limit, lower `batch.size` in `options:`"
            }
            Code::InvalidRecord | Code::InvalidTimestamp | Code::PolicyViolation => {
                "check the topic's settings; a compacted topic takes only messages with a key, which `key: […]` gives"
            }
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => "grant this user access to the topic",
            Code::GroupAuthorizationFailed | Code::TransactionalIdAuthorizationFailed => {
                "grant this user the groups and transactional ids that start with `weir-`"
            }
            Code::InvalidTransactionTimeout => {
                "set `transaction.timeout.ms` in `options:` to the broker's `transaction.max.timeout.ms` or less"
            }
            Code::BadMessage | Code::BadCompression | Code::InvalidMessage => DAMAGE_HINT,
            Code::UnsupportedFeature
            | Code::UnsupportedVersion
            | Code::UnsupportedForMessageFormat
            | Code::UnsupportedCompressionType
            | Code::NotImplemented => "check the broker's version, and the topic's message format",
            Code::InvalidConfig | Code::InvalidArgument | Code::InvalidTopic | Code::InvalidGroupId => {
                "check the connector's arguments and its `options:`"
            }
            _ => return None,
        })
    }

    /// What to check, if the broker was reached and the two sides did not trust each other.
    pub fn login_remedy(&self) -> Option<&'static str> {
        match self.code {
            Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
                Some("check `sasl.username`, `sasl.password` and `sasl.mechanism` in `options:`")
            }
            Code::SSL => Some("check `security.protocol` and `ssl.ca.location` in `options:`"),
            _ => None,
        }
    }

    pub fn is_missing_topic(&self) -> bool {
        matches!(self.code, Code::UnknownTopicOrPartition | Code::UnknownTopic)
    }

    pub fn is_lost_offset(&self) -> bool {
        matches!(self.code, Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation)
    }

    pub fn is_fenced(&self) -> bool {
        matches!(self.code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch)
    }
}

impl From<Code> for Trouble {
    fn from(code: Code) -> Self {
        Trouble { code, text: code.to_string() }
    }
}

impl From<KafkaError> for Trouble {
    fn from(error: KafkaError) -> Self {
        match error {
            KafkaError::Transaction(error) => Trouble { code: error.code(), text: error.string() },
            // Its own spelling would add the property's value.
            KafkaError::ClientConfig(_, text, ..) | KafkaError::ClientCreation(text) => {
                Trouble { code: Code::InvalidConfig, text }
            }
            other => match other.rdkafka_error_code() {
                Some(code) => code.into(),
                None => Trouble { code: Code::InvalidArgument, text: other.to_string() },
            },
        }
    }
}

pub type Attempt<T> = Result<T, Failure>;

pub enum Failure {
    Kafka(Trouble),
    /// Ends the run, whatever the broker does next.
    Final(Error),
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        Failure::Kafka(trouble)
    }
}

impl From<KafkaError> for Failure {
    fn from(error: KafkaError) -> Self {
        Failure::Kafka(error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure::Final(error)
    }
}
