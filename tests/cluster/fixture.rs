//! A cluster of `hutchmq serve` processes on loopback ports.

#![allow(dead_code, reason = "no test needs every method")]

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::command_runner::{CommandOutput, run_command};
use crate::http_client::Client;
use crate::support::{Server, create_command, wait_for, wait_until};

/// Nodes are identified by their index in `nodes`. They are killed on drop.
pub struct Cluster {
    pub nodes: Vec<Server>,
    /// Each node's cluster address.
    pub addresses: Vec<String>,
    directory: TempDir,
}

impl Cluster {
    /// Starts three nodes and forms a cluster from node 0.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Like [`Self::start`], with additional `flags` for `serve`.
    pub fn start_with(flags: &[&str]) -> Self {
        let cluster = Self::start_unformed(3, flags);
        cluster.run_direct("init --wait 60s", 0).expect_success();
        cluster
    }

    /// Starts `node_count` nodes that wait for `cluster init`.
    pub fn start_unformed(node_count: usize, flags: &[&str]) -> Self {
        let addresses = (0..node_count).map(|_| allocate_address()).collect();
        let mut cluster = Self { nodes: Vec::new(), addresses, directory: TempDir::new().unwrap() };
        fs::write(cluster.secret_file(), "a secret of at least 16 bytes\n").unwrap();
        cluster.nodes = (0..node_count).map(|index| cluster.spawn_node(index, flags)).collect();
        cluster
    }

    fn spawn_node(&self, index: usize, flags: &[&str]) -> Server {
        // Variables, because `Server::restart` passes each listener's address as a flag.
        Server::start_with_env(
            flags,
            &[
                ("HUTCHMQ_CLUSTER_LISTEN", &self.addresses[index]),
                ("HUTCHMQ_CLUSTER_PEERS", &self.addresses.join(",")),
                ("HUTCHMQ_CLUSTER_SECRET_FILE", self.secret_file().to_str().unwrap()),
                ("HUTCHMQ_METRICS_LISTEN", "127.0.0.1:0"),
            ],
        )
    }

    pub fn secret_file(&self) -> PathBuf {
        self.directory.path().join("secret")
    }

    /// Returns the native URL that lists every node.
    pub fn url(&self) -> String {
        let hosts = Vec::from_iter(self.nodes.iter().map(|node| node.address("native").to_string()));
        format!("hutch://guest:guest@{}/", hosts.join(","))
    }

    /// Runs `hutchmq cluster {line} ADDRESS --secret-file FILE` against the cluster port of a node.
    pub fn run_direct(&self, line: &str, index: usize) -> CommandOutput {
        let mut command = create_command();
        command.arg("cluster").args(line.split(' ')).arg(&self.addresses[index]);
        run_command(command.arg("--secret-file").arg(self.secret_file()), b"")
    }

    /// Returns an HTTP client for a node, which logs in as `guest`.
    pub fn create_http_client(&self, index: usize) -> Client {
        Client::anonymous(self.nodes[index].address("http")).login("guest", "guest")
    }

    /// Returns a running node's `/api/cluster`.
    pub fn get_status(&self, index: usize) -> Json {
        wait_for("the node to answer /api/cluster", || {
            let response = self.create_http_client(index).get("/api/cluster");
            (response.status == 200).then(|| response.json())
        })
    }

    /// Waits until a running node's `/readyz` is 200.
    pub fn wait_until_ready(&self, index: usize) {
        wait_until("the node to be ready", || self.create_http_client(index).get("/readyz").status == 200);
    }

    /// Waits until the nodes in `indexes` are ready and agree that one of them leads. Returns its index.
    pub fn wait_for_leader(&self, indexes: &[usize]) -> usize {
        wait_for("a leader", || {
            let statuses = Vec::from_iter(indexes.iter().map(|index| self.get_status(*index)));
            indexes.iter().copied().find(|index| {
                statuses
                    .iter()
                    .all(|status| status["ready"] == true && status["leader"] == self.addresses[*index])
            })
        })
    }

    /// Returns the indexes of the leader and of the two followers of a three-node cluster.
    pub fn wait_for_roles(&self) -> [usize; 3] {
        let leader = self.wait_for_leader(&[0, 1, 2]);
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }

    /// Sends `signal` to a node without waiting. `Signal::STOP` freezes it, and `Signal::CONT` resumes it.
    pub fn send_signal(&self, index: usize, signal: Signal) {
        kill_process(Pid::from_raw(self.nodes[index].pid() as i32).unwrap(), signal).unwrap();
    }
}

/// Returns a free loopback address. Its port is below the ephemeral range, so that no outgoing connection takes it
/// while its node is stopped.
pub fn allocate_address() -> String {
    static ALLOCATED_COUNT: AtomicU32 = AtomicU32::new(0);
    wait_for("a free port", || {
        let offset =
            std::process::id().wrapping_mul(211) % 12_000 + ALLOCATED_COUNT.fetch_add(1, Ordering::Relaxed);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 20_000 + (offset % 12_000) as u16)).ok()?;
        Some(listener.local_addr().unwrap().to_string())
    })
}
