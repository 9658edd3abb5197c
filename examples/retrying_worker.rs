//! A typed worker whose failed jobs are retried with exponential backoff, and dead-lettered at the
//! delivery limit.

use std::time::Duration;

use hutchmq::{Backoff, Broker, Job, JobQueue};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Email {
    to: String,
}

/// Succeeds for one address on the second attempt, and always fails for the other.
fn send_email(email: &Email, attempt: u32) -> Result<(), &'static str> {
    if email.to == "busy@example.com" && attempt > 1 { Ok(()) } else { Err("mailbox unavailable") }
}

fn main() -> hutchmq::Result<()> {
    let broker = Broker::temporary()?;
    let connection = broker.connect()?;
    let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(60));
    let emails = JobQueue::<Email>::declare_with(&connection, "emails", |queue| {
        queue.retry(backoff).delivery_limit(2, "emails.failed")
    })?;

    let worker = emails.worker().concurrency(4).start(|job: &Job<Email>| {
        let result = send_email(job.payload(), job.attempt());
        let outcome = if result.is_ok() { "sent" } else { "failed" };
        println!("attempt {} for {}: {outcome}", job.attempt(), job.payload().to);
        result
    })?;
    for address in ["busy@example.com", "gone@example.com"] {
        emails.enqueue(&Email { to: address.into() })?;
    }

    for dead_letter in connection.open_channel()?.consume("emails.failed")?.take(1) {
        let dead_letter = dead_letter?;
        let payload = String::from_utf8_lossy(dead_letter.body());
        println!("dead-lettered {payload}: {}", dead_letter.last_error().unwrap_or_default());
        dead_letter.ack()?;
    }
    worker.shutdown(Duration::from_secs(30))?;
    broker.shutdown()
}
