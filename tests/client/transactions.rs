//! Transactions.

use hutchmq::*;

use crate::fixture::*;

test_each_transport!(
    commit_applies_publishes_and_acks_together,
    rollback_discards_publishes_and_requeues_acked_messages,
    rejected_commit_changes_nothing,
    failed_publish_aborts_its_transaction_only,
    publish_that_the_client_rejects_aborts_its_transaction,
    commit_reports_an_unroutable_message_and_applies_the_rest,
    transactions_must_be_selected_first,
);

/// Returns a channel whose open transaction has acked `old` from `jobs` and published `new` to it.
fn begin_transaction(fixture: &Fixture) -> Result<Channel> {
    fixture.create_jobs_queue(&["old"])?;
    let channel = fixture.open_channel()?;
    channel.select_transactions()?;
    channel.get("jobs")?.expect("a message").ack()?;
    publish_text(&channel, "jobs", "new")?;
    Ok(channel)
}

fn commit_applies_publishes_and_acks_together(fixture: &Fixture) -> Result<()> {
    let channel = begin_transaction(fixture)?;
    let observer = fixture.open_channel()?;
    wait_for_counts(&observer, "jobs", 0, 1);
    channel.commit()?;
    channel.close()?;
    assert_eq!(drain_queue(&observer, "jobs")?, ["new"]);
    Ok(())
}

fn rollback_discards_publishes_and_requeues_acked_messages(fixture: &Fixture) -> Result<()> {
    let channel = begin_transaction(fixture)?;
    channel.rollback()?;
    publish_text(&channel, "jobs", "next")?;
    channel.commit()?;
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["old*", "next"]);
    Ok(())
}

fn rejected_commit_changes_nothing(fixture: &Fixture) -> Result<()> {
    let channel = begin_transaction(fixture)?;
    channel.declare_queue(QueueSpec::new("full").max_length(0).overflow(Overflow::Refuse))?;
    publish_text(&channel, "full", "too much")?;
    assert_error!(channel.commit(), Error::Refused { .. });
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["old*"]);
    Ok(())
}

fn failed_publish_aborts_its_transaction_only(fixture: &Fixture) -> Result<()> {
    let channel = begin_transaction(fixture)?;
    channel.start_publish("missing", "key", Message::new("result"))?;
    assert_error!(channel.commit(), Error::NotFound { .. });
    publish_text(&channel, "jobs", "next")?;
    channel.commit()?;
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["old*", "next"]);
    Ok(())
}

fn publish_that_the_client_rejects_aborts_its_transaction(fixture: &Fixture) -> Result<()> {
    let channel = begin_transaction(fixture)?;
    let oversized = Message::new("").header("padding", "x".repeat(1 << 20));
    assert_error!(channel.publish("", "jobs", oversized), Error::OverLimit(_));
    assert_error!(channel.commit(), Error::OverLimit(_));
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["old*"]);
    Ok(())
}

fn commit_reports_an_unroutable_message_and_applies_the_rest(fixture: &Fixture) -> Result<()> {
    let channel = begin_transaction(fixture)?;
    publish_text(&channel, "typo", "")?;
    assert_error!(channel.commit(), Error::Unroutable { routing_key, .. } if routing_key == "typo");
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["new"]);
    Ok(())
}

fn transactions_must_be_selected_first(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["confirmed"])?;
    assert_error!(channel.commit(), Error::Invalid(_));
    assert_error!(channel.select_transactions(), Error::Invalid(_));
    publish_text(&channel, "jobs", "still confirmed")
}
