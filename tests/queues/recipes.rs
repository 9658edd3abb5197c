//! The Rust recipes of `docs/jobs.md`, verbatim.

use std::time::Duration;

use hutchmq::{Backoff, ConsumeSpec, Delivery, Message, PeekSpec, QueueSpec, QueueUpdate, Selection};

#[test]
fn recipes_run() -> hutchmq::Result<()> {
    let broker = hutchmq::Broker::temporary()?;
    let channel = broker.connect()?.open_channel()?;

    channel.declare_queue(QueueSpec::new("reminders"))?;
    let tomorrow = Duration::from_secs(24 * 3600);
    channel.publish("", "reminders", Message::new("trial ends").id("trial-7").delay(tomorrow))?;
    assert_eq!(channel.queue("reminders")?.delayed, 1);

    channel.delete_messages("reminders", Selection::Ids(vec!["trial-7".into()]))?; // Cancels it.

    use hutchmq::ScheduleSpec;

    channel.declare_queue(QueueSpec::new("reports"))?;
    let report = ScheduleSpec::new("daily-report", "0 6 * * MON-FRI", Message::new("sales"));
    channel.set_schedule(report.timezone("Europe/Berlin").queue("reports"))?; // Safe at every start.
    assert!(channel.schedules()?[0].next_tick.is_some());
    channel.delete_schedule("daily-report")?;

    let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(600));
    channel.declare_queue(QueueSpec::new("mail.failed"))?;
    channel.declare_queue(QueueSpec::new("mail").retry(backoff).delivery_limit(5, "mail.failed"))?;
    channel.publish("", "mail", Message::new("welcome").id("mail-1"))?;

    for delivery in channel.consume("mail")?.take(2) {
        let delivery = delivery?;
        match delivery.delivery_count() {
            0 => delivery.requeue()?, // Redelivered after 1 s, then 2 s, 4 s and so on.
            _ => delivery.reject()?,  // A permanent failure: dead-lettered to mail.failed without a retry.
        }
    }

    channel.declare_queue(QueueSpec::new("exports"))?;
    channel.publish("", "exports", Message::new("march"))?;
    if let Some(delivery) = channel.get("exports")? {
        delivery.requeue_with_error("the database is read-only")?; // Or `reject_with_error`.
    }
    let error = channel.get("exports")?.and_then(|delivery| delivery.last_error());
    assert_eq!(error.as_deref(), Some("the database is read-only"));

    channel.declare_queue(QueueSpec::new("charges").deduplicate(Duration::from_secs(600)))?;
    let charge = Message::new("charge 19.00").id("order-42");
    channel.publish("", "charges", &charge)?;
    channel.publish("", "charges", &charge)?; // Safe after `Error::OutcomeUnknown`.
    assert_eq!(channel.queue("charges")?.ready, 1);

    channel.declare_queue(QueueSpec::new("videos").consumer_timeout(Duration::from_secs(30)))?;
    channel.publish("", "videos", Message::new("encode 7"))?;

    for delivery in channel.consume(ConsumeSpec::new("videos").prefetch(1))?.take(1) {
        let delivery = delivery?;
        for _part in 0..3 {
            delivery.extend(Duration::from_secs(30))?; // Before each part of the work.
        }
        delivery.ack()?;
    }

    channel.declare_queue(QueueSpec::new("accounts").ordered_groups())?;
    for (account, event) in [("ann", "open"), ("ann", "close"), ("bob", "open")] {
        channel.publish("", "accounts", Message::new(event).group(account))?;
    }
    let (ann, bob) = (channel.get("accounts")?, channel.get("accounts")?);
    assert!(channel.get("accounts")?.is_none()); // Ann's "close" waits until her "open" is done.
    Delivery::ack_all(ann.into_iter().chain(bob).collect())?;

    for letter in channel.peek("mail.failed", PeekSpec::default())?.messages {
        println!("{} {:?}", letter.handle, letter.message.body);
    }
    let redriven = channel.redrive("mail.failed", Selection::All)?;
    println!("{} moved, {} stayed", redriven.moved, redriven.skipped);

    let filter = hutchmq::MessageFilter::new().header("tenant", "acme").contains("ann@example.com");
    let found = channel.peek("mail.failed", PeekSpec::default().filter(filter.clone()))?;
    println!("{} of {} messages match", found.messages.len(), found.scanned);
    channel.redrive_matching("mail.failed", filter)?;

    let filter = hutchmq::MessageFilter::new().ids(["trial-8", "trial-9"]);
    let removal = channel.delete_matching("reminders", filter)?;
    println!("{} deleted; not found: {:?}", removal.removed, removal.missing_ids);

    channel.update_queue("mail", QueueUpdate::new().max_length(100_000).remove("x-delivery-limit"))?;
    broker.shutdown()
}

#[test]
fn worker_recipes_run() -> hutchmq::Result<()> {
    use hutchmq::{Job, JobError, JobQueue, JobResult};

    fn send_email(email: &Email) -> std::io::Result<()> {
        println!("sent to {}", email.to);
        Ok(())
    }

    fn charge_invoice(_invoice_id: u64) -> std::io::Result<u16> {
        Ok(200)
    }

    let broker = hutchmq::Broker::temporary()?;
    let connection = broker.connect()?;

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Email {
        to: String,
    }

    let emails = JobQueue::<Email>::declare(&connection, "emails")?; // Also declares `emails.failed`.
    emails.enqueue(&Email { to: "ann@example.com".into() })?;

    let worker = emails.worker().concurrency(16).start(|job: &Job<Email>| send_email(job.payload()))?;
    worker.shutdown(Duration::from_secs(30))?; // Drains, or reports the jobs that still run.

    let invoices = JobQueue::<u64>::declare_with(&connection, "invoices", |queue| {
        queue.delivery_limit(5, "invoices.failed").consumer_timeout(Duration::from_secs(30))
    })?;
    invoices.enqueue_with(&42, |message| message.id("invoice-42").delay(Duration::from_secs(60)))?;

    let worker = invoices.worker().start(|job: &Job<u64>| -> JobResult {
        match charge_invoice(*job.payload())? {
            200 => Ok(()),
            429 => Err(JobError::retry_after(Duration::from_secs(90), "rate limited")),
            status => Err(JobError::permanent(format!("HTTP status {status}"))),
        }
    })?;
    worker.shutdown(Duration::from_secs(30))?;
    assert_eq!(connection.open_channel()?.queue("invoices")?.delayed, 1);
    broker.shutdown()
}

#[test]
fn manual_shows_the_recipes_that_run() {
    let strip_whitespace = |code: &str| code.split_whitespace().collect::<String>();
    let test_source = strip_whitespace(include_str!("recipes.rs"));
    let blocks: Vec<_> = include_str!("../../docs/jobs.md")
        .split("```")
        .filter_map(|block| block.strip_prefix("rust"))
        .collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        assert!(test_source.contains(&strip_whitespace(block)), "not run here: {block}");
    }
}
