//! The header `x-last-error` for consumers with a small `frame_max`.

use amq_protocol::types::AMQPValue;
use hutchmq::{Connection, Message, QueueSpec, Result};

use crate::client::*;
use crate::support::{Server, wait_for, wait_until};

/// Reads a content, and returns its `x-last-error` and the size of its header frame.
fn read_last_error(client: &mut Client) -> (Option<String>, usize) {
    let (properties, chunks) = client.read_content();
    let error = properties.headers().as_ref().unwrap().inner().get("x-last-error").map(|value| match value {
        AMQPValue::LongString(text) => String::from_utf8(text.as_bytes().to_vec()).unwrap(),
        other => panic!("expected a long string, got {other:?}"),
    });
    (error, encode_header_frame(1, chunks.concat().len() as u64, properties).len())
}

#[test]
fn error_text_is_truncated_to_frame_max_for_one_delivery_only() -> Result<()> {
    let server = Server::start();
    let channel = Connection::open(&server.url())?.open_channel()?;
    channel.declare_queue(QueueSpec::new("failed"))?;
    channel.declare_queue(QueueSpec::new("jobs").dead_letter_queue("failed"))?;
    channel.publish("", "jobs", Message::new("a"))?;
    let error = "猫".repeat(1365);
    channel.get("jobs")?.unwrap().requeue_with_error(&error)?;

    for queue in ["jobs", "failed"] {
        for is_get in [true, false] {
            let mut client = Client::connect(&server).log_in(4096, 0);
            wait_until("the message", || channel.queue(queue).unwrap().ready == 1);
            if is_get {
                client.send(method!(Basic basic::Get { queue: queue.into() }));
                receive!(client, Basic basic::GetOk);
            } else {
                client.consume(queue, false);
                receive!(client, Basic basic::Deliver);
            }
            let (truncated, frame_bytes) = read_last_error(&mut client);
            assert!(error.starts_with(&truncated.unwrap()));
            assert!((4094..=4096).contains(&frame_bytes), "{frame_bytes} bytes");
            client.close();
        }
        let delivery = wait_for("the message", || channel.get(queue).unwrap());
        assert_eq!(delivery.last_error().as_ref(), Some(&error));
        delivery.reject()?;
    }
    Ok(())
}

#[test]
fn header_is_omitted_if_its_name_does_not_fit() -> Result<()> {
    let server = Server::start();
    let channel = Connection::open(&server.url())?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    // With `x-delivery-count` and the other properties, this leaves 7 bytes of the frame.
    channel.publish("", "jobs", Message::new("a").id("1").header("padding", "p".repeat(4021)))?;
    channel.get("jobs")?.unwrap().requeue_with_error("timeout")?;
    let mut client = Client::connect(&server).log_in(4096, 0);
    client.consume("jobs", true);
    receive!(client, Basic basic::Deliver);
    assert_eq!(read_last_error(&mut client), (None, 4089));
    Ok(())
}
