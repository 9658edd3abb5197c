//! Copies a client's bytes to the leader and back.

use std::thread;
use std::time::Duration;

use crate::net::{SocketConnection, SocketReader, SocketWriter};

/// The leader decides when a connection that does not read is closed, so this only has to be long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// The same for an HTTP response, which the leader may already have sent in full.
const RESPONSE_WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The only interim response that the leader sends.
const CONTINUE_RESPONSE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// Blocks until both directions have ended. It starts with the bytes that the readers have buffered.
pub(super) fn copy_in_both_directions(client: SocketConnection, leader: SocketConnection) {
    run_proxy(client, leader, WRITE_TIMEOUT, &[]);
}

/// Copies the rest of an HTTP request and its response. The client receives `fallback_response` if the leader sends
/// no part of a final response.
pub(super) fn forward_request(client: SocketConnection, leader: SocketConnection, fallback_response: &[u8]) {
    run_proxy(client, leader, RESPONSE_WRITE_TIMEOUT, fallback_response);
}

fn run_proxy(
    client: SocketConnection,
    leader: SocketConnection,
    write_timeout: Duration,
    fallback_response: &[u8],
) {
    let SocketConnection { reader: client_reader, writer: client_writer, .. } = client;
    let SocketConnection { reader: leader_reader, writer: leader_writer, .. } = leader;
    thread::scope(|scope| {
        let copy_to_client = || {
            let response_bytes = copy_until_closed(leader_reader, &client_writer, write_timeout);
            if response_bytes == 0 || response_bytes == CONTINUE_RESPONSE.len() as u64 {
                client_writer.append(|output| output.extend_from_slice(fallback_response));
            }
            client_writer.finish();
            leader_writer.abort();
        };
        if thread::Builder::new().name("hutch-proxy".into()).spawn_scoped(scope, copy_to_client).is_ok() {
            copy_until_closed(client_reader, &leader_writer, WRITE_TIMEOUT);
        }
        leader_writer.close();
    });
}

/// Returns the number of bytes that were read.
fn copy_until_closed(mut reader: SocketReader, writer: &SocketWriter, write_timeout: Duration) -> u64 {
    reader.set_deadline(None);
    let mut total_bytes = 0;
    while let Ok(bytes) = reader.read_at_least(1) {
        let count = bytes.len();
        writer.append(|output| output.extend_from_slice(bytes));
        reader.consume(count);
        total_bytes += count as u64;
        if !writer.wait_for_capacity(write_timeout) {
            break;
        }
    }
    total_bytes
}
