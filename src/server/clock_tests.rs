//! Runs a complete broker on a manual clock, so that hours of broker time take no real time.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::embedded;
use crate::broker::{Core, Settings};
use crate::store::OsDisk;
use crate::threads::ManualTimeSource;
use crate::{Channel, ConnectOptions, Message, QueueSpec, Result};

const HOUR: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);
/// In real time. It elapses only if a test fails.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

/// Calls `test` with a channel to a new broker and with that broker's time source.
fn with_manual_clock(test: impl FnOnce(&Channel, &ManualTimeSource) -> Result<()>) -> Result<()> {
    let directory = TempDir::new().expect("the temporary directory is writable");
    let time = Arc::new(ManualTimeSource::new());
    let mut settings = Settings::new(directory.path().join("data"));
    settings.time_source = time.clone();
    let core = Core::open(settings, Arc::new(OsDisk))?;
    let connection = embedded::connect(&core, ConnectOptions::new())?;
    test(&connection.open_channel()?, &time)?;
    connection.close()?;
    core.shutdown()?;

    // The executors, the store, the queues and the sessions all refer to the time source.
    drop(connection);
    drop(core);
    assert_eq!(Arc::strong_count(&time), 1, "a reference cycle keeps a part of the broker alive");
    Ok(())
}

#[test]
fn delayed_message_is_delivered_when_the_clock_has_advanced_by_its_delay() -> Result<()> {
    with_manual_clock(|channel, time| {
        channel.declare_queue(QueueSpec::new("jobs"))?;
        channel.publish("", "jobs", Message::new("delayed").delay(HOUR))?;
        let mut consumer = channel.consume("jobs")?;

        time.advance(HOUR - SECOND);
        channel.publish("", "jobs", Message::new("immediate"))?;
        let first = consumer.next_timeout(DELIVERY_TIMEOUT)?.expect("the immediate message is delivered");
        assert_eq!(first.body(), b"immediate");
        first.ack()?;
        assert_eq!(channel.queue("jobs")?.delayed, 1);

        // No request follows this advance, so only the timer can cause the delivery.
        time.advance(2 * SECOND);
        let second = consumer.next_timeout(DELIVERY_TIMEOUT)?.expect("the delayed message is delivered");
        assert_eq!(second.body(), b"delayed");
        second.ack()
    })
}

#[test]
fn message_is_dead_lettered_when_the_clock_has_advanced_by_its_ttl() -> Result<()> {
    with_manual_clock(|channel, time| {
        channel.declare_queue(QueueSpec::new("expired"))?;
        channel.declare_queue(QueueSpec::new("jobs").message_ttl(HOUR).dead_letter_queue("expired"))?;
        channel.publish("", "jobs", Message::new("resize"))?;
        let mut consumer = channel.consume("expired")?;

        time.advance(HOUR - SECOND);
        assert_eq!(channel.queue("jobs")?.ready, 1);

        time.advance(2 * SECOND);
        let dead_letter = consumer.next_timeout(DELIVERY_TIMEOUT)?.expect("the message is dead-lettered");
        assert_eq!(dead_letter.body(), b"resize");
        assert_eq!(channel.queue("jobs")?.ready, 0);
        dead_letter.ack()
    })
}
