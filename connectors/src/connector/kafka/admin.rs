//! Asks a broker for its cluster's id, and for a topic's id and settings.
//!
//! rdkafka has no call for a topic's id, wants a client of another kind for the settings, and leaks the cluster's id
//! each time it is asked. So these requests go through librdkafka's C interface, which takes any client.

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

use rdkafka::bindings;
use rdkafka::client::Client;
use rdkafka::types::{RDKafka, RDKafkaAdminOptions, RDKafkaEvent, RDKafkaQueue};

use super::link::{Listener, REQUEST_TIMEOUT};
use super::offsets;
use super::trouble::{Code, Trouble};

/// As the client's latest metadata gave it. None if the broker has no id.
pub fn cluster_id(client: &Client<Listener>) -> Option<String> {
    // SAFETY: the client is alive, and the text, if there is one, is a copy that is ours to free.
    unsafe {
        let copy = NonNull::new(bindings::rd_kafka_clusterid(client.native_ptr(), REQUEST_TIMEOUT.as_millis() as i32))?;
        let id = text(copy.as_ptr());
        bindings::rd_kafka_mem_free(client.native_ptr(), copy.as_ptr().cast());
        Some(id)
    }
}

/// In librdkafka's spelling. A broker that has no ids gives all zeros.
pub fn topic_id(client: &Client<Listener>, topic: &str) -> Result<String, Trouble> {
    let name = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
    // SAFETY: the collection copies the one name, and is ours to destroy.
    let topics = unsafe {
        let topics = bindings::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        Owned::new(topics, bindings::rd_kafka_TopicCollection_destroy)?
    };
    let answer = ask(client, topic, |native, options, queue| {
        // SAFETY: all four are alive, and the request keeps copies of what it needs.
        unsafe { bindings::rd_kafka_DescribeTopics(native, topics.ptr(), options, queue) }
    })?;
    // SAFETY: the event answers this request without an error, and owns all that is read here.
    unsafe {
        let mut count = 0;
        let result = bindings::rd_kafka_event_DescribeTopics_result(answer.ptr());
        let descriptions = bindings::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(Code::UnknownTopic.into());
        }
        let error = bindings::rd_kafka_TopicDescription_error(*descriptions);
        if !error.is_null() {
            return Err(Code::from(bindings::rd_kafka_error_code(error)).into());
        }
        Ok(text(bindings::rd_kafka_Uuid_base64str(bindings::rd_kafka_TopicDescription_topic_id(*descriptions))))
    }
}

/// The name and value of each setting, those that come from the broker's defaults included.
pub fn topic_settings(client: &Client<Listener>, topic: &str) -> Result<Vec<(String, String)>, Trouble> {
    let name = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
    let kind = bindings::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
    // SAFETY: the resource copies the name, and is ours to destroy.
    let resource = unsafe {
        let resource = bindings::rd_kafka_ConfigResource_new(kind, name.as_ptr());
        Owned::new(resource, bindings::rd_kafka_ConfigResource_destroy)?
    };
    let answer = ask(client, topic, |native, options, queue| {
        // SAFETY: all four are alive, and the request keeps copies of what it needs.
        unsafe { bindings::rd_kafka_DescribeConfigs(native, &mut resource.ptr(), 1, options, queue) }
    })?;
    // SAFETY: the event answers this request without an error, and owns all that is read here.
    unsafe {
        let mut count = 0;
        let result = bindings::rd_kafka_event_DescribeConfigs_result(answer.ptr());
        let resources = bindings::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        if count == 0 {
            return Err(Code::UnknownTopic.into());
        }
        succeeded(bindings::rd_kafka_ConfigResource_error(*resources).into())?;
        let entries = bindings::rd_kafka_ConfigResource_configs(*resources, &mut count);
        let setting = |index| {
            let entry = *entries.add(index);
            (text(bindings::rd_kafka_ConfigEntry_name(entry)), text(bindings::rd_kafka_ConfigEntry_value(entry)))
        };
        Ok((0..count).map(setting).collect())
    }
}

/// Has `send` make one request, and waits for its answer.
fn ask(
    client: &Client<Listener>,
    topic: &str,
    send: impl FnOnce(*mut RDKafka, *mut RDKafkaAdminOptions, *mut RDKafkaQueue),
) -> Result<Owned<RDKafkaEvent>, Trouble> {
    // By default the request goes to the controller, which not every service that speaks Kafka's protocol names.
    let leaders = offsets::leaders(client, topic, REQUEST_TIMEOUT)?;
    let broker = leaders.into_iter().find(|leader| *leader >= 0).ok_or(Code::LeaderNotAvailable)?;
    let native = client.native_ptr();
    let timeout_ms = REQUEST_TIMEOUT.as_millis() as i32;
    let mut complaint: [c_char; 256] = [0; 256];
    let (room, complaint) = (complaint.len(), complaint.as_mut_ptr());
    // SAFETY: the client is alive, `complaint` has `room` bytes, and each new object is ours to destroy.
    unsafe {
        let queue = Owned::new(bindings::rd_kafka_queue_new(native), bindings::rd_kafka_queue_destroy)?;
        let options = bindings::rd_kafka_AdminOptions_new(native, bindings::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::new(options, bindings::rd_kafka_AdminOptions_destroy)?;
        succeeded(bindings::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, complaint, room).into())?;
        succeeded(
            bindings::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), timeout_ms, complaint, room).into(),
        )?;
        send(native, options.ptr(), queue.ptr());
        // A request that times out is answered too, so this wait is not expected to run out.
        let event = bindings::rd_kafka_queue_poll(queue.ptr(), 2 * timeout_ms);
        let event = Owned::new(event, bindings::rd_kafka_event_destroy).map_err(|_| Code::OperationTimedOut)?;
        succeeded(bindings::rd_kafka_event_error(event.ptr()).into())?;
        Ok(event)
    }
}

fn succeeded(code: Code) -> Result<(), Trouble> {
    if code == Code::NoError { Ok(()) } else { Err(code.into()) }
}

/// # Safety
/// `start` is null, or points at text that ends in a zero byte.
unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for any pointer that is not null.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

/// An object of librdkafka's, which is destroyed when this is dropped.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or is alive and may be passed to `destroy` once.
    unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Owned<T>, Trouble> {
        Ok(Owned { object: NonNull::new(object).ok_or(Code::CriticalSystemResource)?, destroy })
    }

    fn ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` vouched for this one call.
        unsafe { (self.destroy)(self.ptr()) }
    }
}
