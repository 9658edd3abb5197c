//! Routing by headers, consistent hash, alternate exchanges, exchange bindings, CC and BCC.

use hutchmq::{BindingSpec, Error, ExchangeSpec, Message, QueueSpec, Result, Value};

use crate::fixture::{Fixture, run_each_restart_mode, run_each_transport};

fn declare_queues(fixture: &Fixture, names: &[&str]) -> Result<()> {
    for name in names {
        fixture.declare_queue(QueueSpec::new(*name)).map(drop)?;
    }
    Ok(())
}

#[test]
fn headers_exchange_matches_all_or_any() {
    run_each_restart_mode(|fixture| {
        declare_queues(fixture, &["all", "any"])?;
        let binding =
            |queue| BindingSpec::queue(queue, "amq.headers").argument("format", "pdf").argument("pages", 2);
        fixture.bind(binding("all"))?;
        fixture.bind(binding("any").match_any())?;
        fixture.restart()?;
        fixture.publish(
            "amq.headers",
            "",
            Message::new("both").header("format", "pdf").header("pages", 2_i64),
        )?;
        fixture.publish("amq.headers", "", Message::new("one").header("format", "pdf").header("pages", 3))?;
        assert!(matches!(
            fixture.publish("amq.headers", "", Message::new("none")),
            Err(Error::Unroutable { .. })
        ));
        assert_eq!(fixture.drain_queue("all")?, ["both"]);
        assert_eq!(fixture.drain_queue("any")?, ["both", "one"]);
        Ok(())
    });
}

#[test]
fn headers_exchange_compares_numbers_by_kind_and_not_by_width() {
    run_each_transport(|fixture| {
        let values = [Value::I8(1), Value::I64(1), Value::F32(1.0), Value::F64(1.0), Value::Timestamp(1)];
        let expected: [&[&str]; 5] = [&["0", "1"], &["0", "1"], &["2", "3"], &["2", "3"], &["0", "1", "4"]];
        for (index, value) in values.iter().enumerate() {
            let queue = index.to_string();
            declare_queues(fixture, &[&queue])?;
            fixture.bind(BindingSpec::queue(&queue, "amq.headers").argument("key", value.clone()))?;
        }
        for (index, value) in values.iter().enumerate() {
            fixture.publish(
                "amq.headers",
                "",
                Message::new(index.to_string()).header("key", value.clone()),
            )?;
        }
        for (index, bodies) in expected.into_iter().enumerate() {
            assert_eq!(fixture.drain_queue(&index.to_string())?, bodies, "{:?}", values[index]);
        }
        Ok(())
    });
}

#[test]
fn hash_keeps_each_key_with_its_queue_and_follows_the_weights() {
    run_each_restart_mode(|fixture| {
        declare_queues(fixture, &["light", "heavy", "new"])?;
        fixture.declare_exchange(ExchangeSpec::consistent_hash("shards"))?;
        fixture.bind_queue("light", "shards", "1")?;
        fixture.bind_queue("heavy", "shards", "3")?;
        assert!(matches!(fixture.bind_queue("new", "shards", "many"), Err(Error::Invalid(_))));
        let trace_keys = |fixture: &Fixture| -> Result<Vec<String>> {
            (0..200)
                .map(|key| Ok(fixture.trace("shards", key.to_string(), Message::new(""))?.concat()))
                .collect()
        };
        let before = trace_keys(fixture)?;
        assert!((25..75).contains(&before.iter().filter(|queue| *queue == "light").count()));
        fixture.restart()?;
        fixture.bind_queue("new", "shards", "1")?;
        let after = trace_keys(fixture)?;
        assert!(
            before != after
                && before
                    .iter()
                    .zip(&after)
                    .all(|(previous, current)| previous == current || current == "new")
        );
        Ok(())
    });
}

#[test]
fn alternate_exchange_receives_only_unroutable_messages() {
    run_each_restart_mode(|fixture| {
        declare_queues(fixture, &["known", "rest"])?;
        fixture.declare_exchange(ExchangeSpec::fanout("leftovers").internal())?;
        fixture.declare_exchange(ExchangeSpec::direct("front").alternate_exchange("leftovers"))?;
        fixture.bind_queue("known", "front", "known")?;
        fixture.bind_queue("rest", "leftovers", "")?;
        fixture.restart()?;
        for key in ["known", "odd"] {
            fixture.publish("front", key, Message::new(key))?;
        }
        assert!(matches!(fixture.publish("leftovers", "", Message::new("m")), Err(Error::AccessRefused(_))));
        assert_eq!([fixture.drain_queue("known")?, fixture.drain_queue("rest")?], [["known"], ["odd"]]);
        Ok(())
    });
}

#[test]
fn exchange_cycle_gives_each_queue_one_copy() {
    run_each_transport(|fixture| {
        declare_queues(fixture, &["jobs"])?;
        for name in ["a", "b"] {
            fixture.declare_exchange(ExchangeSpec::fanout(name))?;
        }
        for (from, to) in [("a", "b"), ("b", "a"), ("a", "a")] {
            fixture.bind(BindingSpec::exchange(to, from))?;
            fixture.bind_queue("jobs", to, "")?;
        }
        fixture.publish("a", "", Message::new("once"))?;
        assert_eq!(fixture.drain_queue("jobs")?, ["once"]);
        Ok(())
    });
}

#[test]
fn cc_and_bcc_add_routes_and_bcc_is_removed() {
    run_each_restart_mode(|fixture| {
        declare_queues(fixture, &["to", "cc", "bcc"])?;
        fixture.publish("", "to", Message::new("m").cc(["cc", "to"]).bcc(["bcc"]))?;
        fixture.restart()?;
        for queue in ["to", "cc", "bcc"] {
            let delivery = fixture.expect_message(queue, "m");
            assert_eq!((delivery.header("CC").is_some(), delivery.header("BCC")), (true, None));
            assert_eq!(fixture.get_counts(queue), [0, 1, 0, 0]);
        }
        Ok(())
    });
}

#[test]
fn batch_with_a_wide_fanout_arrives_complete_and_in_order() {
    run_each_transport(|fixture| {
        let queues: Vec<_> = (0..400).map(|index| format!("copy-{index}")).collect();
        for queue in &queues {
            fixture.declare_queue(QueueSpec::new(queue).transient())?;
            fixture.bind_queue(queue, "amq.fanout", "")?;
        }
        let bodies: Vec<_> = (0..200).map(|index| format!("{index:1000}")).collect();
        let receipts =
            bodies.iter().map(|body| fixture.start_publish("amq.fanout", "", Message::new(body.clone())));
        for receipt in receipts.collect::<Result<Vec<_>>>()? {
            receipt.wait()?;
        }
        assert!(fixture.queues()?.iter().all(|queue| queue.ready == 200));
        assert_eq!(fixture.drain_queue("copy-399")?, bodies);
        Ok(())
    });
}
