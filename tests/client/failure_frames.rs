//! A `Settle` with a `Failure`, as a worker in another language sends it.

use std::time::{Duration, SystemTime};

use hutchmq::{Backoff, Channel, Connection, MessageState, PeekSpec, Peeked, QueueSpec, Result};

use crate::fixture::publish_text;
use crate::frames::RawClient;
use crate::frames::pb::response::Kind as ResponseKind;
use crate::frames::pb::settle::{Failure, Outcome};
use crate::frames::pb::{self, request::Kind as RequestKind};
use crate::support::{Server, wait_for};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Declares `spec` with one message.
fn create_queue(server: &Server, spec: QueueSpec) -> Result<Channel> {
    let channel = Connection::open(&server.url())?.open_channel()?;
    let name = spec.name.clone();
    channel.declare_queue(spec)?;
    publish_text(&channel, &name, "job")?;
    Ok(channel)
}

/// Waits for a message, and returns its tag.
fn get_tag(client: &mut RawClient, queue: &str) -> u64 {
    wait_for("a message", || {
        match client.call(1, RequestKind::Get(pb::Get { queue: queue.into(), auto_ack: false })) {
            ResponseKind::Deliver(batch) => Some(batch.first_tag),
            _ => None,
        }
    })
}

fn build_job_failure(tag: u64, outcome: Outcome, retry_after_ms: Option<u64>) -> pb::Settle {
    let failure = Failure { error: "timeout".into(), is_job: true, retry_after_ms };
    pb::Settle { tags: vec![tag], outcome: outcome.into(), multiple: false, failure: Some(failure) }
}

fn fail_job(client: &mut RawClient, queue: &str, outcome: Outcome, retry_after_ms: Option<u64>) {
    let settle = build_job_failure(get_tag(client, queue), outcome, retry_after_ms);
    assert!(matches!(client.call(1, RequestKind::Settle(settle)), ResponseKind::Done(_)));
}

fn peek_job(channel: &Channel, queue: &str) -> Result<Peeked> {
    Ok(channel.peek(queue, PeekSpec::default())?.messages.remove(0))
}

/// Asserts that the job is due `delay` after a time between `since` and now.
#[track_caller]
fn assert_retry_delay(channel: &Channel, queue: &str, since: SystemTime, delay: Duration) {
    let due_at = peek_job(channel, queue).unwrap().due_at.expect("the job waits");
    let tolerance = SECOND / 10;
    assert!((since + delay - tolerance..SystemTime::now() + delay + tolerance).contains(&due_at));
}

#[test]
fn job_in_a_queue_without_back_off_waits_twice_as_long_each_time_across_a_crash() -> Result<()> {
    let mut server = Server::start();
    let channel = create_queue(&server, QueueSpec::new("jobs"))?;
    let mut client = RawClient::open_at(server.address("native"));
    for _ in 0..10 {
        fail_job(&mut client, "jobs", Outcome::Requeue, Some(0));
    }
    let failed_at = SystemTime::now();
    fail_job(&mut client, "jobs", Outcome::Requeue, None);
    client.call(1, RequestKind::CloseChannel(pb::Empty {}));
    assert_retry_delay(&channel, "jobs", failed_at, 1024 * SECOND);

    server.restart();
    let channel = Connection::open(&server.url())?.open_channel()?;
    assert_retry_delay(&channel, "jobs", failed_at, 1024 * SECOND);
    assert_eq!(peek_job(&channel, "jobs")?.delivery_count, 11);
    Ok(())
}

#[test]
fn requested_delay_precedes_the_queues_back_off() -> Result<()> {
    let server = Server::start();
    let mut client = RawClient::open_at(server.address("native"));
    let cases =
        [("queue", None, HOUR), ("own", Some(60_000), 60 * SECOND), ("max", Some(u64::MAX), 87_600 * HOUR)];
    for (queue, retry_after_ms, expected) in cases {
        let channel = create_queue(&server, QueueSpec::new(queue).retry(Backoff::new(HOUR, HOUR)))?;
        let failed_at = SystemTime::now();
        fail_job(&mut client, queue, Outcome::Requeue, retry_after_ms);
        assert_retry_delay(&channel, queue, failed_at, expected);
    }
    Ok(())
}

#[test]
fn job_without_a_dead_letter_target_is_held_across_a_crash() -> Result<()> {
    let mut server = Server::start();
    let mut client = RawClient::open_at(server.address("native"));
    let cases = [
        (QueueSpec::new("plain"), Outcome::Reject),
        (QueueSpec::new("limited").argument("x-delivery-limit", 0), Outcome::Requeue),
        (QueueSpec::new("unroutable").dead_letter_queue("failed"), Outcome::Reject),
    ];
    for (spec, outcome) in &cases {
        create_queue(&server, spec.clone())?;
        fail_job(&mut client, &spec.name, *outcome, None);
    }
    client.call(1, RequestKind::CloseChannel(pb::Empty {}));
    server.restart();
    assert!(server.stop().success());
    server.restart();

    let channel = Connection::open(&server.url())?.open_channel()?;
    for (spec, _) in &cases {
        assert_eq!(peek_job(&channel, &spec.name)?.state, MessageState::Held);
    }
    channel.declare_queue(QueueSpec::new("failed"))?;
    let dead_letter = wait_for("the dead letter", || channel.get("failed").unwrap());
    assert_eq!(dead_letter.last_error().as_deref(), Some("timeout"));
    assert_eq!(dead_letter.header("x-last-death-reason"), Some("rejected".into()));
    Ok(())
}

#[test]
fn invalid_failure_is_refused_and_settles_nothing() -> Result<()> {
    let server = Server::start();
    let channel = create_queue(&server, QueueSpec::new("jobs"))?;
    let mut client = RawClient::open_at(server.address("native"));
    let tag = get_tag(&mut client, "jobs");
    let valid = build_job_failure(tag, Outcome::Requeue, None);
    let long = Failure { error: "e".repeat(4097), ..Failure::default() };
    let cases = [
        (pb::Settle { failure: Some(long), ..valid.clone() }, "4097 bytes"),
        (pb::Settle { multiple: true, ..valid.clone() }, "one tag"),
        (pb::Settle { tags: vec![tag, tag], ..valid }, "one tag"),
        (build_job_failure(tag, Outcome::Ack, None), "Ack"),
        (build_job_failure(tag, Outcome::Reject, Some(1)), "retry_after_ms"),
        (build_job_failure(tag + 1, Outcome::Reject, None), "tag"),
    ];
    for (settle, expected) in cases {
        let response = client.call(1, RequestKind::Settle(settle));
        assert!(
            matches!(response, ResponseKind::Error(error) if error.text.contains(expected)),
            "{expected}"
        );
    }
    assert_eq!(channel.queue("jobs")?.unacked, 1);
    Ok(())
}
