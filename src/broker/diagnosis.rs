//! Describes the symptoms of queues and of the broker as findings, for every front end.

use crate::model::{Error, Finding, FindingKind, Severity, Status, format_count};
use crate::queue::{DeadLetterOrigin, QueueRef, Symptom};

/// Returns the findings that concern no queue. `status` needs only its resource fields.
pub(super) fn diagnose_broker(status: &Status, failure: Option<Error>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add_finding = |kind, cause: String, remedy: &str| {
        let remedy = remedy.to_owned();
        findings.push(Finding {
            kind,
            severity: Severity::Critical,
            vhost: None,
            queue: None,
            cause,
            remedy,
        });
    };
    if let Some(error) = failure {
        add_finding(
            FindingKind::BrokerFailed,
            format!("The broker stores no more messages: {error}."),
            "Read the log, fix the cause and restart the broker.",
        );
    }
    if status.disk_alarm {
        add_finding(
            FindingKind::DiskAlarm,
            "Publishers are blocked because the disk is nearly full.".into(),
            "Free some disk space, or consume or purge messages.",
        );
    }
    if status.memory_alarm {
        add_finding(
            FindingKind::MemoryAlarm,
            "Publishers are blocked because memory is at its limit.".into(),
            "Consume or purge messages, or raise memory_limit.",
        );
    }
    if let Some(reason) = &status.stall_reason {
        add_finding(
            FindingKind::PublishersStalled,
            format!("Publishers are blocked: {reason}."),
            "If it lasts, check the disk's latency and the log.",
        );
    }
    findings
}

/// Returns the findings of `queue`, most severe first. It must not be locked.
pub(super) fn describe_symptoms(queue: &QueueRef, symptoms: Vec<Symptom>) -> Vec<Finding> {
    let to_finding = |symptom: Symptom| {
        let severity = symptom.severity();
        let (kind, cause, remedy) = describe_symptom(queue, symptom);
        let vhost = Some(queue.vhost().to_owned());
        Finding { kind, severity, vhost, queue: Some(queue.name().to_owned()), cause, remedy: remedy.into() }
    };
    symptoms.into_iter().map(to_finding).collect()
}

/// Returns the kind, the cause and the remedy.
fn describe_symptom(queue: &QueueRef, symptom: Symptom) -> (FindingKind, String, &'static str) {
    match symptom {
        Symptom::Corrupt { error } => (
            FindingKind::Damaged,
            format!("The queue is stopped: {error}."),
            "Stop the broker and run `hutchmq check --repair`, which salvages every intact message.",
        ),
        Symptom::HeldDeadLetters { count, target } => (
            FindingKind::HeldDeadLetters,
            format!("{} cannot be forwarded: {target}.", format_count(count, "dead letter")),
            "Create the dead-letter target, free capacity in it, or set another. A redrive makes them ready again.",
        ),
        Symptom::PoisonMessage { delivery_count } => (
            FindingKind::PoisonMessage,
            format!(
                "A message has returned to the queue {delivery_count} times, and is redelivered at once."
            ),
            "Fix its consumer, or pause the queue and delete the message. A delivery limit or a back-off prevents such a loop.",
        ),
        Symptom::HungConsumer { sink, unacked_count, idle_millis, hung_count } => {
            let tag = sink.upgrade().map(|sink| sink.consumer_tag().to_owned()).unwrap_or_default();
            let mut cause = format!(
                "Consumer {tag:?} has {}, and has settled none for {}.",
                format_count(unacked_count, "unacked message"),
                format_millis(idle_millis)
            );
            if hung_count > 1 {
                cause += &format!(" In all, {hung_count} consumers settle nothing.");
            }
            let remedy = match queue {
                QueueRef::Standard(_) => {
                    "Unless its job takes that long, close its connection, which requeues them. A consumer timeout does so automatically."
                }
                QueueRef::Stream(_) => {
                    "It receives no newer messages until it acks. Unless its job takes that long, restart it."
                }
            };
            (FindingKind::HungConsumer, cause, remedy)
        }
        Symptom::Paused => (
            FindingKind::Paused,
            "The queue accepts publishes, but delivers no messages.".into(),
            "Resume the queue to restart its deliveries.",
        ),
        Symptom::RetryWait { ready_count, retry_count, due_in_millis, .. } => (
            FindingKind::RetryWait,
            format!(
                "{} cannot be delivered before the retry of {}. The next retry is in {}.",
                format_count(ready_count, "ready message"),
                format_count(retry_count, "earlier message"),
                format_millis(due_in_millis)
            ),
            "No consumer is at fault. Wait for the retry, or delete the delayed message.",
        ),
        Symptom::RateLimited { ready_count } => (
            FindingKind::RateLimited,
            format!("The rate limit delays {}.", format_count(ready_count, "ready message")),
            "Raise the rate limit to deliver them sooner.",
        ),
        Symptom::Stalled { ready_count, unacked_count, idle_millis } => (
            FindingKind::Stalled,
            format!(
                "No message has been delivered or settled for {}, with {ready_count} ready and {unacked_count} unacked.",
                format_millis(idle_millis)
            ),
            "Close the connection that has its unacked messages, or whose consumer does not read its socket.",
        ),
        Symptom::NoConsumers { ready_count } => {
            let backlog = format!("No consumer receives its {}.", format_count(ready_count, "ready message"));
            match find_dead_letter_origin(queue) {
                Some(DeadLetterOrigin { queue, reason }) => (
                    FindingKind::DeadLetters,
                    format!(
                        "{backlog} The first was dead-lettered in {queue:?}, with the reason {reason:?}."
                    ),
                    "Fix the cause, then redrive them or delete them.",
                ),
                None => (
                    FindingKind::NoConsumers,
                    backlog,
                    "Start a consumer, or purge the queue if they are not needed.",
                ),
            }
        }
    }
}

/// Returns `None` for a message that was redriven to its origin.
fn find_dead_letter_origin(queue: &QueueRef) -> Option<DeadLetterOrigin> {
    let origin = queue.as_standard()?.update(|state| state.summarize_heads().dead_letter_origin)?;
    (origin.queue != queue.name()).then_some(origin)
}

fn format_millis(millis: u64) -> String {
    match millis / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
