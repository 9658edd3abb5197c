//! Measures what `/api/nodes` reports about a node's process.

use std::num::NonZero;
use std::thread;

use super::host;
use super::node::Node;
use crate::model::{NodeResources, argument};

pub(crate) fn measure_resources(node: &dyn Node) -> NodeResources {
    let status = node.get_resource_status();
    NodeResources {
        uptime_millis: argument::to_millis(status.uptime),
        process_id: std::process::id(),
        processor_count: thread::available_parallelism().map_or(1, NonZero::get) as u64,
        queued_job_count: node.get_core().map_or(0, |core| core.workers().queued_job_count() as u64),
        thread_limit: host::get_thread_limit(),
        descriptor_count: host::count_open_descriptors(),
        descriptor_limit: host::get_descriptor_limit(),
        memory_bytes: status.memory_bytes,
        memory_limit_bytes: status.memory_limit_bytes,
        memory_alarm: status.memory_alarm,
        disk_free_bytes: status.disk_free_bytes,
        disk_free_limit_bytes: status.disk_free_limit_bytes,
        disk_alarm: status.disk_alarm,
    }
}
