//! Ordered groups: sequential delivery within a group, concurrent delivery across groups.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use hutchmq::{Backoff, Channel, ConsumeSpec, Consumer, Message, QueueUpdate, Result, Selection};

use crate::fixture::{
    Fixture, HOUR, SHORT_DELAY, decode_text, expect_delivery, run_each_restart_mode, run_each_transport,
};

/// Publishes `bodies`, each with its first character as its group.
fn publish_grouped(fixture: &Fixture, bodies: &[&'static str]) -> Result<()> {
    for body in bodies {
        fixture.publish_job(Message::new(*body).id(*body).group(&body[..1]))?;
    }
    Ok(())
}

#[test]
fn busy_group_does_not_block_other_groups() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.ordered_groups())?;
        publish_grouped(fixture, &["a1", "a2", "a3", "b1"])?;
        fixture.publish_jobs(&["free", "free too"])?;
        let mut consumer = fixture.consume("jobs")?;
        let [first, _others @ ..] =
            ["a1", "b1", "free", "free too"].map(|body| expect_delivery(&mut consumer, body));
        assert_eq!(fixture.get_counts("jobs"), [2, 4, 0, 0]);
        first.requeue()?;
        expect_delivery(&mut consumer, "a1").ack()?;
        expect_delivery(&mut consumer, "a2").reject()?;
        expect_delivery(&mut consumer, "a3").ack()
    });
}

#[test]
fn retry_blocks_its_group_across_a_restart_until_it_is_deleted() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.ordered_groups().retry(Backoff::new(HOUR, HOUR)).max_priority(1))?;
        publish_grouped(fixture, &["a1", "a2", "b1"])?;
        fixture.expect_message("jobs", "a1").requeue()?;
        fixture.publish_job(Message::new("urgent").group("a").priority(1))?;
        fixture.restart()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["b1"]);
        fixture.delete_messages("jobs", Selection::Ids(vec!["a1".into()]))?;
        assert_eq!(fixture.drain_queue("jobs")?, ["urgent", "a2"]);
        Ok(())
    });
}

#[test]
fn message_over_the_delivery_limit_unblocks_its_group() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| {
            spec.ordered_groups().retry(Backoff::new(SHORT_DELAY, SHORT_DELAY)).delivery_limit(1, "failed")
        })?;
        publish_grouped(fixture, &["a1", "a2"])?;
        let mut consumer = fixture.consume("jobs")?;
        for _ in 0..2 {
            expect_delivery(&mut consumer, "a1").requeue()?;
        }
        expect_delivery(&mut consumer, "a2").ack()?;
        fixture.expect_message("failed", "a1").ack()
    });
}

#[test]
fn length_limit_drops_the_oldest_even_if_it_waits_for_its_group() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.ordered_groups().max_length(2))?;
        publish_grouped(fixture, &["a1"])?;
        let first = fixture.expect_message("jobs", "a1");
        publish_grouped(fixture, &["a2", "a3"])?;
        assert!(fixture.get("jobs")?.is_none());
        publish_grouped(fixture, &["b1"])?;
        first.ack()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["a3", "b1"]);
        Ok(())
    });
}

#[test]
fn disabling_groups_releases_the_waiting_messages() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.ordered_groups())?;
        publish_grouped(fixture, &["a1", "a2"])?;
        let mut consumer = fixture.consume("jobs")?;
        let _first = expect_delivery(&mut consumer, "a1");
        fixture.update_queue("jobs", QueueUpdate::new().remove("x-ordered-groups"))?;
        expect_delivery(&mut consumer, "a2").ack()
    });
}

#[test]
fn competing_workers_with_intermittent_failures_keep_each_group_in_order() {
    run_each_transport(|fixture| {
        fixture
            .declare_jobs(|spec| spec.ordered_groups().retry(Backoff::new(SHORT_DELAY / 100, SHORT_DELAY)))?;
        let acked_by_group = Mutex::new(BTreeMap::<u32, Vec<u32>>::new());
        let work = |consumer: Consumer| {
            for delivery in consumer.map(Result::unwrap) {
                let number: u32 = decode_text(delivery.body()).parse().unwrap();
                if delivery.delivery_count() < number % 3 {
                    delivery.requeue().unwrap();
                } else {
                    acked_by_group.lock().unwrap().entry(number % 7).or_default().push(number);
                    delivery.ack().unwrap();
                }
            }
        };
        let channel = fixture.connection.open_channel()?;
        let consumers = [(); 4].map(|()| channel.consume(ConsumeSpec::new("jobs").prefetch(3)).unwrap());
        for number in 0..350 {
            fixture.start_publish(
                "",
                "jobs",
                Message::new(number.to_string()).group((number % 7).to_string()),
            )?;
        }
        fixture.wait_for_confirms()?;
        thread::scope(|scope| {
            for consumer in consumers {
                drop(scope.spawn(|| work(consumer)));
            }
            let _close_guard = CloseGuard(channel);
            fixture.wait_for_counts("jobs", [0; 4]);
        });
        let expected = (0..7).map(|group| (group, (group..350).step_by(7).collect())).collect();
        assert_eq!(acked_by_group.into_inner().unwrap(), expected);
        Ok(())
    });
}

/// Closes the channel on drop, which stops the workers even if the test fails.
struct CloseGuard(Channel);

impl Drop for CloseGuard {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}
