//! The replicas of a quorum queue or a stream, which are the members of the cluster.

use serde_json::json;

use crate::http::context::RequestContext;
use crate::http::host::format_node_name;
use crate::http::list::render_list;
use crate::http::response::{HttpError, HttpResult};
use crate::model::{ClusterMember, QueueType};

/// Node names.
pub(super) struct Replicas {
    pub members: Vec<String>,
    pub online: Vec<String>,
}

impl Replicas {
    pub fn new(context: &RequestContext) -> Self {
        let list_names = |predicate: fn(&&ClusterMember) -> bool| match &context.cluster_status {
            Some(status) => {
                let members = status.members.iter().filter(predicate);
                members.map(|member| format_node_name(Some(&member.address))).collect()
            }
            None => vec![context.node_name.clone()],
        };
        Self { members: list_names(|_| true), online: list_names(|member| member.reachable) }
    }
}

pub(super) fn get_quorum_status(context: &mut RequestContext) -> HttpResult {
    let queue = context.get_vhost()?.get_queue(context.get_path_param("queue"))?;
    if QueueType::from_arguments(&queue.spec.arguments) != QueueType::Quorum {
        return Err(HttpError::bad_request(format!("queue {:?} is not a quorum queue", queue.name)));
    }
    let Some(cluster) = &context.cluster_status else {
        let row = json!({ "Node Name": context.node_name, "Raft State": "leader", "Membership": "voter" });
        return render_list(context, [row]);
    };
    let member_to_json = |member: &ClusterMember| {
        let state = match member.reachable {
            _ if member.address == cluster.address => "leader",
            true => "follower",
            false => "noproc",
        };
        json!({
            "Node Name": format_node_name(Some(&member.address)),
            "Raft State": state,
            "Membership": if member.voter { "voter" } else { "promotable" },
            "Term": member.reachable.then_some(cluster.term),
        })
    };
    render_list(context, cluster.members.iter().map(member_to_json))
}
