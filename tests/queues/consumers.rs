//! Which of a queue's consumers receives each message.

use hutchmq::{ConsumeSpec, Error, Message, QueueSpec};

use crate::fixture::{expect_delivery, make_quorum, run_each_transport};

#[test]
fn equal_consumers_are_served_round_robin() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let mut consumers = [fixture.consume("jobs")?, fixture.consume("jobs")?];
        let bodies = ["a", "b", "c", "d"];
        fixture.publish_jobs(&bodies)?;
        for (index, body) in bodies.iter().enumerate() {
            expect_delivery(&mut consumers[index % 2], body).ack()?;
        }
        Ok(())
    });
}

#[test]
fn lower_priority_is_served_only_while_the_higher_is_full() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let mut low = fixture.consume(ConsumeSpec::new("jobs").priority(-1))?;
        let mut high = fixture.consume(ConsumeSpec::new("jobs").priority(5).prefetch(2))?;
        fixture.publish_jobs(&["a", "b", "c"])?;
        expect_delivery(&mut low, "c").ack()?;
        expect_delivery(&mut high, "a").ack()?;
        fixture.publish_jobs(&["d"])?;
        for body in ["b", "d"] {
            expect_delivery(&mut high, body).ack()?;
        }
        Ok(())
    });
}

#[test]
fn shared_prefetch_passes_over_waiting_consumers_that_cannot_use_it() {
    run_each_transport(|fixture| {
        let channel = fixture.connection.open_channel()?;
        channel.set_shared_prefetch(1)?;
        let queues = ["first", "purged", "deleted", "cancelled", "last"];
        let mut consumers = Vec::new();
        for queue in queues {
            fixture.declare_queue(QueueSpec::new(queue))?;
            fixture.publish("", queue, Message::new(queue))?;
            consumers.push(channel.consume(queue)?);
            fixture.wait_for_counts("first", [0, 1, 0, 0]);
        }
        fixture.purge_queue("purged")?;
        fixture.delete_queue("deleted")?;
        consumers.remove(3).cancel()?;
        expect_delivery(&mut consumers[0], "first").ack()?;
        expect_delivery(&mut consumers[3], "last").ack()?;
        fixture.publish("", "purged", Message::new("later"))?;
        expect_delivery(&mut consumers[1], "later").ack()
    });
}

#[test]
fn shared_prefetch_drains_many_queues() {
    run_each_transport(|fixture| {
        let channel = fixture.connection.open_channel()?;
        channel.set_shared_prefetch(3)?;
        let queues: Vec<_> = (0..40).map(|index| format!("queue{index}")).collect();
        let mut subscriptions = Vec::new();
        for queue in &queues {
            fixture.declare_queue(QueueSpec::new(queue))?;
            for _ in 0..25 {
                fixture.start_publish("", queue, Message::new("job")).map(drop)?;
            }
        }
        fixture.wait_for_confirms()?;
        for queue in &queues {
            subscriptions.push(channel.consume_with(queue.as_str(), |delivery| delivery.ack().unwrap())?);
        }
        for queue in &queues {
            fixture.wait_for_counts(queue, [0; 4]);
        }
        Ok(())
    });
}

#[test]
fn next_single_active_consumer_takes_over_in_order() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.single_active_consumer())?;
        let channel = fixture.connection.open_channel()?;
        let mut first = channel.consume(ConsumeSpec::new("jobs").prefetch(1))?;
        let mut second = fixture.consume("jobs")?;
        fixture.publish_jobs(&["a", "b", "c"])?;
        let _unacked = expect_delivery(&mut first, "a");
        assert_eq!(fixture.get_counts("jobs"), [2, 1, 0, 0]);
        channel.close()?;
        for body in ["a", "b", "c"] {
            expect_delivery(&mut second, body).ack()?;
        }
        Ok(())
    });
}

#[test]
fn exclusive_consumer_excludes_other_consumers() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let exclusive = || fixture.consume(ConsumeSpec::new("jobs").exclusive());
        let only = exclusive()?;
        assert!(matches!(fixture.consume("jobs"), Err(Error::AccessRefused(_))));
        only.cancel()?;
        let _ordinary = fixture.consume("jobs")?;
        assert!(matches!(exclusive(), Err(Error::AccessRefused(_))));
        Ok(())
    });
}

#[test]
fn higher_priority_takes_over_a_quorum_queue_once_deliveries_are_settled() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| make_quorum(spec.single_active_consumer()))?;
        let mut low = fixture.consume("jobs")?;
        fixture.publish_jobs(&["a"])?;
        let in_progress = expect_delivery(&mut low, "a");
        let mut high = fixture.consume(ConsumeSpec::new("jobs").priority(5))?;
        fixture.publish_jobs(&["b"])?;
        assert_eq!(fixture.get_counts("jobs"), [1, 1, 0, 0]);
        in_progress.ack()?;
        expect_delivery(&mut high, "b").ack()
    });
}

#[test]
fn higher_priority_waits_for_the_active_consumer_of_a_classic_queue() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.single_active_consumer())?;
        let mut first = fixture.consume("jobs")?;
        let _second = fixture.consume("jobs")?;
        let mut high = fixture.consume(ConsumeSpec::new("jobs").priority(5))?;
        fixture.publish_jobs(&["a"])?;
        expect_delivery(&mut first, "a").ack()?;
        first.cancel()?;
        fixture.publish_jobs(&["b"])?;
        expect_delivery(&mut high, "b").ack()
    });
}

#[test]
fn exclusive_is_ignored_by_a_quorum_queue_and_rejected_with_a_single_active_consumer() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(make_quorum)?;
        let _first = fixture.consume(ConsumeSpec::new("jobs").exclusive())?;
        let _second = fixture.consume(ConsumeSpec::new("jobs").exclusive())?;
        fixture.declare_queue(QueueSpec::new("single").single_active_consumer())?;
        assert!(matches!(
            fixture.consume(ConsumeSpec::new("single").exclusive()),
            Err(Error::AccessRefused(_))
        ));
        Ok(())
    });
}

#[test]
fn stream_arguments_are_rejected_and_any_integer_is_a_priority() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let mut spec = ConsumeSpec::new("jobs");
        spec.arguments.insert("x-priority", i64::MAX);
        fixture.consume(spec.clone())?.cancel()?;
        spec.arguments.insert("x-stream-offset", "first");
        assert!(matches!(fixture.consume(spec), Err(Error::Invalid(_))));
        Ok(())
    });
}
