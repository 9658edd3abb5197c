//! How a quorum queue stores and orders messages.

use hutchmq::{Message, Selection};

use crate::fixture::{HOUR, make_quorum, run_each_restart_mode, run_each_transport};

#[test]
fn transient_messages_and_their_acks_survive_restarts() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(make_quorum)?;
        for body in ["a", "b", "c"] {
            fixture.publish_job(Message::new(body).transient())?;
        }
        fixture.publish_job(Message::new("later").transient().delay(HOUR))?;
        for body in ["a", "b", "c"] {
            fixture.restart()?;
            let delivery = fixture.expect_message("jobs", body);
            assert_eq!(delivery.properties().delivery_mode, Some(1));
            delivery.ack()?;
        }
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 1, 0]);
        Ok(())
    });
}

#[test]
fn two_high_priority_messages_are_delivered_for_each_older_normal_one() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(make_quorum)?;
        for (body, priority) in
            [("n1", 0), ("n2", 4), ("h1", 5), ("h2", 9), ("h3", 200), ("h4", 5), ("h5", 5)]
        {
            fixture.publish_job(Message::new(body).priority(priority))?;
        }
        assert_eq!(fixture.drain_queue("jobs")?, ["h1", "h2", "n1", "h3", "h4", "n2", "h5"]);
        Ok(())
    });
}

#[test]
fn message_past_the_default_delivery_limit_stays_held_until_it_is_redriven() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(make_quorum)?;
        fixture.publish_job(Message::new("job").transient())?;
        for _ in 0..21 {
            fixture.expect_message("jobs", "job").requeue()?;
        }
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 0, 1]);
        assert_eq!(fixture.redrive("jobs", Selection::All)?.moved, 1);
        assert_eq!(fixture.expect_message("jobs", "job").delivery_count(), 0);
        Ok(())
    });
}

#[test]
fn default_delivery_limit_does_not_hold_other_unroutable_dead_letters() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| make_quorum(spec).dead_letter_queue("missing"))?;
        fixture.publish_jobs(&["job"])?;
        fixture.expect_message("jobs", "job").reject()?;
        fixture.wait_for_counts("jobs", [0; 4]);
        Ok(())
    });
}

#[test]
fn drop_head_does_not_discard_only_high_priority_messages() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| make_quorum(spec).max_length(3))?;
        fixture.publish_jobs(&["n0", "n1", "n2"])?;
        for index in 0..9 {
            fixture.publish_job(Message::new(format!("h{index}")).priority(9))?;
        }
        assert_eq!(fixture.drain_queue("jobs")?, ["h6", "h7", "h8"]);
        Ok(())
    });
}
