//! The API's version, the hostname, node names, and the resource usage and limits of this process.

use std::fs;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use crate::model::ClusterStatus;

/// The RabbitMQ version whose API is implemented. Tools select their requests by it.
pub(super) const API_VERSION: &str = "4.2.5";

/// Returns the hostname in lower case.
pub(super) fn get_hostname() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase());
    &NAME
}

/// Returns the API's name for the member at the cluster address `address`, or for a standalone broker.
pub(super) fn format_node_name(address: Option<&str>) -> String {
    format!("hutchmq@{}", address.unwrap_or_else(|| get_hostname()))
}

/// Returns the name of the node that reports `status`, which a standalone broker lacks.
pub(super) fn format_own_name(status: Option<&ClusterStatus>) -> String {
    format_node_name(status.map(|status| status.address.as_str()))
}

/// Returns the node name of the lowest address, which all members agree on whichever of them leads.
pub(super) fn format_cluster_name(status: Option<&ClusterStatus>) -> String {
    format_node_name(status.map(|status| {
        status.members.iter().map(|member| member.address.as_str()).min().unwrap_or(&status.address)
    }))
}

pub(super) fn count_open_descriptors() -> Option<u64> {
    // Exclude the descriptor that `read_dir` itself opens.
    Some((fs::read_dir("/dev/fd").ok()?.count() as u64).saturating_sub(1))
}

pub(super) fn get_descriptor_limit() -> u32 {
    get_resource_limit(Resource::Nofile)
}

pub(super) fn get_thread_limit() -> u32 {
    get_resource_limit(Resource::Nproc)
}

/// RabbitMQ's clients parse limits as 32-bit integers, so an unlimited resource is `u32::MAX`.
fn get_resource_limit(resource: Resource) -> u32 {
    getrlimit(resource).current.and_then(|limit| limit.try_into().ok()).unwrap_or(u32::MAX)
}
