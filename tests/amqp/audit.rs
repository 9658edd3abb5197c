//! The audit lines of AMQP methods.

use crate::client::{AMQPClass, Client, method, queue, receive};
use crate::support::Server;

#[test]
fn purge_and_deletion_are_logged_with_the_clients_address() {
    let server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    client.publish("jobs", b"a");
    client.send(method!(Queue queue::Purge { queue: "jobs".into() }));
    receive!(client, Queue queue::PurgeOk);
    client.publish("jobs", b"b");
    client.get("jobs", false);
    client.send(method!(Queue queue::Delete { queue: "jobs".into() }));
    receive!(client, Queue queue::DeleteOk);
    let peer = client.clone_socket().local_addr().unwrap();
    let expected = ["purge_queue", "delete_queue"].map(|action| {
        format!(r#"{action} user="guest" peer="{peer}" protocol="amqp" vhost="/" queue="jobs" messages=1"#)
    });
    assert_eq!(server.list_audit_lines()[1..], expected);
}
