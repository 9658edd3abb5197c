//! A cluster's status, as `/api/cluster` and `hutchmq cluster status --json` show it.

use serde_json::{Value as Json, json};

use crate::model::{ClusterMember, ClusterStatus};

pub(crate) fn cluster_status_to_json(status: &ClusterStatus) -> Json {
    let member_to_json = |ClusterMember { id, address, voter, reachable, lag, alarm }: &ClusterMember| json!({ "id": id, "address": address, "voter": voter, "reachable": reachable, "lag": lag, "alarm": alarm });
    json!({
        "leader": status.leader,
        "term": status.term,
        "address": Some(&status.address).filter(|address| !address.is_empty()),
        "state": status.state,
        "ready": status.ready,
        "members": Json::from_iter(status.members.iter().map(member_to_json)),
    })
}
