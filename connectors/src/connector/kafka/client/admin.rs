//! Asks a broker for its cluster's id, and for a topic's id and settings.
//!
//! rdkafka has no call for a topic's id, needs a separate admin client for the settings, and leaks the cluster's id
//! each time it is asked. So these requests go through librdkafka's C interface, which takes any client.

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

use rdkafka::bindings;
use rdkafka::client::Client;
use rdkafka::types::{RDKafka, RDKafkaAdminOptions, RDKafkaEvent, RDKafkaQueue};

use super::connection::{ClientCallbacks, REQUEST_TIMEOUT};
use super::error::{ClientError, ErrorCode};
use super::offsets;
use crate::connector::kafka::topic_ids::{TopicIds, canonical_topic_id};

/// Looks up the ids of the topic and its cluster. With a producer's `client`, this also creates the topic if the broker
/// creates topics on demand.
pub(crate) fn topic_ids(client: &Client<ClientCallbacks>, topic: &str) -> Result<TopicIds, ClientError> {
    let topic_id = canonical_topic_id(&topic_id(client, topic)?);
    Ok(TopicIds { cluster_id: cluster_id(client), topic_id })
}

/// The cluster's id in the client's latest metadata. It is None if the broker has no id.
fn cluster_id(client: &Client<ClientCallbacks>) -> Option<String> {
    // SAFETY: the client is alive, and the text, if there is one, is a copy that is ours to free.
    unsafe {
        let copy = NonNull::new(bindings::rd_kafka_clusterid(client.native_ptr(), REQUEST_TIMEOUT.as_millis() as i32))?;
        let id = c_string(copy.as_ptr());
        bindings::rd_kafka_mem_free(client.native_ptr(), copy.as_ptr().cast());
        Some(id)
    }
}

/// The topic's id in librdkafka's plain base64. A broker that has no topic ids gives all zeros.
fn topic_id(client: &Client<ClientCallbacks>, topic: &str) -> Result<String, ClientError> {
    let name = CString::new(topic).map_err(|_| ErrorCode::InvalidTopic)?;
    // SAFETY: the collection copies the one name, and is ours to destroy.
    let topics = unsafe {
        let topics = bindings::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        NativeObject::new(topics, bindings::rd_kafka_TopicCollection_destroy)?
    };
    let response = request(client, topic, |native, options, queue| {
        // SAFETY: all four are alive, and the request keeps copies of what it needs.
        unsafe { bindings::rd_kafka_DescribeTopics(native, topics.ptr(), options, queue) }
    })?;
    // SAFETY: the event answers this request without an error, and owns all that is read here.
    unsafe {
        let mut count = 0;
        let result = bindings::rd_kafka_event_DescribeTopics_result(response.ptr());
        let descriptions = bindings::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(ErrorCode::UnknownTopic.into());
        }
        let error = bindings::rd_kafka_TopicDescription_error(*descriptions);
        if !error.is_null() {
            return Err(ErrorCode::from(bindings::rd_kafka_error_code(error)).into());
        }
        Ok(c_string(bindings::rd_kafka_Uuid_base64str(bindings::rd_kafka_TopicDescription_topic_id(*descriptions))))
    }
}

/// The name and value of each of the topic's settings, including those that come from the broker's defaults.
pub(crate) fn topic_settings(
    client: &Client<ClientCallbacks>,
    topic: &str,
) -> Result<Vec<(String, String)>, ClientError> {
    let name = CString::new(topic).map_err(|_| ErrorCode::InvalidTopic)?;
    let kind = bindings::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
    // SAFETY: the resource copies the name, and is ours to destroy.
    let resource = unsafe {
        let resource = bindings::rd_kafka_ConfigResource_new(kind, name.as_ptr());
        NativeObject::new(resource, bindings::rd_kafka_ConfigResource_destroy)?
    };
    let response = request(client, topic, |native, options, queue| {
        // SAFETY: all four are alive, and the request keeps copies of what it needs.
        unsafe { bindings::rd_kafka_DescribeConfigs(native, &mut resource.ptr(), 1, options, queue) }
    })?;
    // SAFETY: the event answers this request without an error, and owns all that is read here.
    unsafe {
        let mut count = 0;
        let result = bindings::rd_kafka_event_DescribeConfigs_result(response.ptr());
        let resources = bindings::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        if count == 0 {
            return Err(ErrorCode::UnknownTopic.into());
        }
        check_code(bindings::rd_kafka_ConfigResource_error(*resources).into())?;
        let entries = bindings::rd_kafka_ConfigResource_configs(*resources, &mut count);
        let setting = |index| {
            let entry = *entries.add(index);
            (
                c_string(bindings::rd_kafka_ConfigEntry_name(entry)),
                c_string(bindings::rd_kafka_ConfigEntry_value(entry)),
            )
        };
        Ok((0..count).map(setting).collect())
    }
}

/// Has `send` make one admin request to a leader of one of the topic's partitions, and waits for the response.
fn request(
    client: &Client<ClientCallbacks>,
    topic: &str,
    send: impl FnOnce(*mut RDKafka, *mut RDKafkaAdminOptions, *mut RDKafkaQueue),
) -> Result<NativeObject<RDKafkaEvent>, ClientError> {
    // By default the request goes to the controller, which not every service that speaks Kafka's protocol names.
    let leaders = offsets::leaders(client, topic, REQUEST_TIMEOUT)?;
    let broker = leaders.into_iter().find(|leader| *leader >= 0).ok_or(ErrorCode::LeaderNotAvailable)?;

    let native = client.native_ptr();
    let timeout_ms = REQUEST_TIMEOUT.as_millis() as i32;
    let mut error_buffer: [c_char; 256] = [0; 256];
    let capacity = error_buffer.len();
    let error_buffer = error_buffer.as_mut_ptr();
    // SAFETY: the client is alive, `error_buffer` has `capacity` bytes, and each new object is ours to destroy.
    unsafe {
        let queue = NativeObject::new(bindings::rd_kafka_queue_new(native), bindings::rd_kafka_queue_destroy)?;
        let options = bindings::rd_kafka_AdminOptions_new(native, bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = NativeObject::new(options, bindings::rd_kafka_AdminOptions_destroy)?;
        check_code(bindings::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, error_buffer, capacity).into())?;
        check_code(
            bindings::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), timeout_ms, error_buffer, capacity)
                .into(),
        )?;
        send(native, options.ptr(), queue.ptr());
        // A request that times out is answered too, so this wait is not expected to run out.
        let event = bindings::rd_kafka_queue_poll(queue.ptr(), 2 * timeout_ms);
        let event =
            NativeObject::new(event, bindings::rd_kafka_event_destroy).map_err(|_| ErrorCode::OperationTimedOut)?;
        check_code(bindings::rd_kafka_event_error(event.ptr()).into())?;
        Ok(event)
    }
}

fn check_code(code: ErrorCode) -> Result<(), ClientError> {
    if code == ErrorCode::NoError { Ok(()) } else { Err(code.into()) }
}

/// Copies a C string. A null pointer gives an empty string.
///
/// # Safety
/// `start` is null, or points at text that ends in a zero byte.
unsafe fn c_string(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for any pointer that is not null.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

/// A librdkafka object that is destroyed when this is dropped.
struct NativeObject<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> NativeObject<T> {
    /// # Safety
    /// `object` is null, or is alive and may be passed to `destroy` once.
    unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<NativeObject<T>, ClientError> {
        Ok(NativeObject { object: NonNull::new(object).ok_or(ErrorCode::CriticalSystemResource)?, destroy })
    }

    fn ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for NativeObject<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` vouched for this one call.
        unsafe { (self.destroy)(self.ptr()) }
    }
}
