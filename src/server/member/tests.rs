//! What a leader does with proxy requests that no follower on loopback would send.

use std::fs;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::embedded::EMBEDDED_LISTENER;
use crate::cluster::{ProxyRequest, TcpNetwork};
use crate::model::Result;
use crate::net::{SocketConnection, create_cluster_tls};
use crate::threads::ThreadGroup;
use crate::{Broker, Builder};

const SECRET: &str = "a secret of at least 16 bytes";
const TIMEOUT: Duration = Duration::from_secs(30);

/// Starts the only member of a cluster.
fn start_leader() -> Result<Broker> {
    let directory = TempDir::new().unwrap();
    let secret_file = directory.path().join("secret");
    fs::write(&secret_file, SECRET).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let leader = Builder::temporary().cluster(address, [address], &secret_file).start()?;
    leader.init_cluster(TIMEOUT)?;
    Ok(leader)
}

/// Sends a proxy request as a peer that has `secret`. That peer accepts the leader's key in any case.
fn open_proxy(
    leader: &Broker,
    secret: &str,
    listener: &str,
    client_address: &str,
) -> Result<SocketConnection> {
    let (_, tls) = create_cluster_tls(secret, Some(SECRET))?;
    let network = TcpNetwork { tls, threads: ThreadGroup::new(|message| panic!("{message}")) };
    let request = ProxyRequest {
        listener: listener.into(),
        client_address: client_address.into(),
        local_address: "127.0.0.1:15672".into(),
    };
    network.open_proxy(&leader.cluster_status().unwrap().address, request, TIMEOUT)
}

#[test]
fn proxied_guest_needs_a_loopback_client_address() -> Result<()> {
    let leader = start_leader()?;
    for (client_address, status_line) in
        [("127.0.0.1:5000", b"HTTP/1.1 200"), ("192.0.2.1:5000", b"HTTP/1.1 401")]
    {
        let mut socket = open_proxy(&leader, SECRET, "http", client_address)?;
        // The credentials are guest:guest.
        let request =
            b"GET /api/whoami HTTP/1.1\r\nhost: localhost\r\nauthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
        socket.writer.append(|output| output.extend_from_slice(request));
        socket.writer.flush();
        socket.reader.set_deadline(Some(Instant::now() + TIMEOUT));
        assert!(socket.reader.read_at_least(status_line.len())?.starts_with(status_line), "{client_address}");
        socket.writer.abort();
    }
    leader.shutdown()
}

#[test]
fn proxy_request_needs_the_secret_and_a_client_listener() -> Result<()> {
    let leader = start_leader()?;
    let client_address = "127.0.0.1:5000";
    open_proxy(&leader, SECRET, EMBEDDED_LISTENER, client_address)?.writer.abort();
    assert!(open_proxy(&leader, "another secret of 16 bytes", EMBEDDED_LISTENER, client_address).is_err());
    assert!(open_proxy(&leader, SECRET, "cluster", client_address).is_err());
    assert!(open_proxy(&leader, SECRET, "amqp", "not an address").is_err());
    leader.shutdown()
}
