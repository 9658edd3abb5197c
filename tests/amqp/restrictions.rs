//! The reply codes of topic permissions and limits.

use amq_protocol::frame::AMQPFrame;
use hutchmq::{Admin, Connection, Limit, LimitKind, TopicPermission};

use crate::client::*;
use crate::support::Server;

fn open_admin(server: &Server) -> Admin {
    Connection::open(&server.url()).unwrap().admin()
}

#[test]
fn topic_permission_and_queue_limit_close_the_channel() {
    let server = Server::start();
    let admin = open_admin(&server);
    let permission = TopicPermission {
        user: "guest".into(),
        vhost: "/".into(),
        exchange: "amq.topic".into(),
        write: ".*".into(),
        read: "^order".into(),
    };
    admin.set_topic_permission(permission).unwrap();
    admin.set_limit(Limit::new("/", LimitKind::VhostQueues, 1)).unwrap();

    let mut client = Client::with_queue(&server, "jobs");
    client.send(method!(Queue queue::Bind { queue: "jobs".into(), exchange: "amq.topic".into(), routing_key: "#".into() }));
    assert_eq!(receive!(client, Channel channel::Close).reply_code, 403);

    let mut client = Client::open(&server);
    client.send(method!(Queue queue::Declare { queue: "second".into(), durable: true }));
    assert_eq!(receive!(client, Channel channel::Close).reply_code, 406);
}

#[test]
fn channel_limit_closes_the_connection() {
    let server = Server::start();
    open_admin(&server).set_limit(Limit::new("guest", LimitKind::UserChannels, 1)).unwrap();
    let mut client = Client::open(&server);
    client.write(&encode_frame(&AMQPFrame::Method(2, method!(Channel channel::Open))));
    assert_eq!(receive!(client, Connection connection::Close).reply_code, 530);
    // The closed connection's channel no longer counts.
    Client::open(&server).declare_queue("jobs");
}
