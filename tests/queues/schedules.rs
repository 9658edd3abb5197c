//! Recurring jobs.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hutchmq::{
    BindingSpec, Broker, Builder, Channel, Definitions, Entity, Error, ManualClock, Message, Overflow,
    PeekSpec, QueueSpec, Result, ScheduleInfo, ScheduleSpec, Value,
};

use crate::fixture::{HOUR, decode_text, run_each_restart_mode, run_each_transport};
use crate::support::{wait_for, wait_until};

const EVERY_SECOND: &str = "* * * * * *";

fn create_spec(cron: &str) -> ScheduleSpec {
    ScheduleSpec::new("report", cron, Message::new("run").header("format", "pdf")).queue("jobs")
}

fn get_schedule(channel: &Channel) -> ScheduleInfo {
    channel.schedules().unwrap().remove(0)
}

#[track_caller]
fn wait_for_error(channel: &Channel, cause: &str) -> ScheduleInfo {
    let has_error = |info: &ScheduleInfo| info.last_error.as_ref().is_some_and(|error| error.contains(cause));
    wait_for(cause, || Some(get_schedule(channel)).filter(has_error))
}

#[test]
fn each_tick_is_published_once_across_restarts_and_replacements() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.set_schedule(create_spec(EVERY_SECOND))?;
        for round in 0..3 {
            let previous_count = fixture.get_counts("jobs")[0];
            wait_until("a tick", || fixture.get_counts("jobs")[0] > previous_count);
            fixture.restart()?;
            fixture.set_schedule(create_spec([EVERY_SECOND, "*/1 * * * * *"][round % 2]))?;
        }
        let last_tick = fixture.set_schedule(create_spec("0 0 29 2 *"))?.last_tick.unwrap();

        let messages =
            Vec::from_iter(fixture.peek_messages("jobs")?.into_iter().map(|peeked| peeked.message));
        let ticks = Vec::from_iter(messages.iter().map(|message| message.properties.timestamp.unwrap()));
        assert!(ticks.len() >= 3 && ticks.is_sorted_by(|earlier, later| earlier < later), "{ticks:?}");
        assert_eq!(ticks.last(), Some(&last_tick.duration_since(UNIX_EPOCH).unwrap().as_secs()));
        let ids = messages.iter().map(|message| message.properties.message_id.as_ref().unwrap().as_bytes());
        assert_eq!(BTreeSet::from_iter(ids).len(), ticks.len());
        let delivery = fixture.expect_message("jobs", "run");
        assert_eq!(delivery.header("x-schedule"), Some(Value::from("report")));
        assert_eq!(delivery.header("format"), Some(Value::from("pdf")));

        fixture.delete_schedule("report")?;
        fixture.restart()?;
        assert_eq!(fixture.schedules()?, []);
        Ok(())
    });
}

#[test]
fn ticks_that_a_downtime_missed_give_one_message() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let clock = ManualClock::new();
    // A yearly schedule, so that the real time of the test adds no tick.
    let spec = create_spec("0 0 1 1 *");
    let start_broker = || Broker::builder(directory.path()).manual_clock(&clock).start();
    let broker = start_broker()?;
    let channel = broker.connect()?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    let first_tick = channel.set_schedule(spec.clone())?.next_tick.unwrap();
    clock.advance(first_tick.duration_since(SystemTime::now()).unwrap_or_default() + HOUR);
    wait_until("the first tick", || get_schedule(&channel).last_tick == Some(first_tick));
    broker.shutdown()?;

    let year = 365 * 24 * HOUR;
    clock.advance(5 * year + year / 2);
    for _ in 0..2 {
        let broker = start_broker()?;
        let channel = broker.connect()?.open_channel()?;
        channel.set_schedule(spec.clone())?;
        let info = wait_for("a tick", || {
            Some(get_schedule(&channel)).filter(|info| info.last_tick > Some(first_tick))
        });
        assert!(
            info.last_tick >= Some(first_tick + 5 * year) && info.next_tick >= Some(first_tick + 6 * year)
        );
        assert_eq!(channel.queue("jobs")?.ready, 2);
        broker.shutdown()?;
    }
    Ok(())
}

/// Returns the first three ticks of `cron` in Berlin after `start`, as UTC days of the month and times.
fn list_berlin_ticks(cron: &str, start: &str) -> Result<Vec<String>> {
    let start = UNIX_EPOCH + start.parse::<jiff::Timestamp>().unwrap().as_duration().unsigned_abs();
    let clock = ManualClock::new();
    clock.advance(start.duration_since(SystemTime::now()).unwrap());
    let broker = Builder::temporary().manual_clock(&clock).start()?;
    let channel = broker.connect()?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    channel.set_schedule(create_spec(cron).timezone("Europe/Berlin"))?;
    let mut previous_tick = start;
    for _ in 0..3 {
        let tick = get_schedule(&channel).next_tick.unwrap();
        clock.advance(tick.duration_since(previous_tick).unwrap() + Duration::from_secs(1));
        wait_until("the tick", || get_schedule(&channel).last_tick == Some(tick));
        previous_tick = tick;
    }
    let messages = channel.peek("jobs", PeekSpec::default())?.messages;
    let ids = messages.into_iter().map(|peeked| peeked.message.properties.message_id.unwrap());
    Ok(ids.map(|id| decode_text(id.as_bytes())["report@2099-01-".len()..][..8].to_owned()).collect())
}

#[test]
fn daylight_saving_neither_skips_nor_repeats_a_fixed_time_and_keeps_an_interval() -> Result<()> {
    // Berlin's offset changes at 01:00 UTC on the next day.
    let spring = "2099-03-28T23:45:00Z";
    let autumn = "2099-10-24T23:45:00Z";
    assert_eq!(list_berlin_ticks("30 2 * * *", spring)?, ["29T01:00", "30T00:30", "31T00:30"]);
    assert_eq!(list_berlin_ticks("30 2 * * *", autumn)?, ["25T00:30", "26T01:30", "27T01:30"]);
    assert_eq!(list_berlin_ticks("30 2,14 * * *", spring)?, ["29T01:00", "29T12:30", "30T00:30"]);
    assert_eq!(list_berlin_ticks("30 2,14 * * *", autumn)?, ["25T00:30", "25T13:30", "26T01:30"]);
    assert_eq!(list_berlin_ticks("30 * * * *", spring)?, ["29T00:30", "29T01:30", "29T02:30"]);
    assert_eq!(list_berlin_ticks("30 * * * *", autumn)?, ["25T00:30", "25T01:30", "25T02:30"]);
    Ok(())
}

#[test]
fn tick_stays_due_while_its_queue_is_full_or_missing() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| {
            spec.max_length(1).overflow(Overflow::RefuseAndDeadLetter).dead_letter_queue("failed")
        })?;
        fixture.publish_jobs(&["first"])?;
        let first_tick = fixture.set_schedule(create_spec(EVERY_SECOND))?.next_tick;
        let info = wait_for_error(fixture, "queue \"jobs\" refused");
        assert_eq!((info.last_tick, info.next_tick), (None, first_tick));
        assert_eq!(fixture.get_counts("failed"), [0; 4]);

        fixture.delete_queue("jobs")?;
        wait_for_error(fixture, "no queue named \"jobs\"");
        fixture.declare_queue(QueueSpec::new("jobs"))?;
        fixture.expect_message("jobs", "run");
        wait_until("the error to be cleared", || get_schedule(fixture).last_error.is_none());
        Ok(())
    });
}

#[test]
fn tick_that_one_queue_refuses_is_not_repeated_for_the_others() {
    run_each_transport(|fixture| {
        fixture.set_schedule(create_spec(EVERY_SECOND).exchange("amq.fanout", ""))?;
        wait_for_error(fixture, "no queue receives");
        fixture.declare_queue(QueueSpec::new("full").max_length(0).overflow(Overflow::Refuse))?;
        fixture.declare_queue(QueueSpec::new("jobs"))?;
        for queue in ["full", "jobs"] {
            fixture.bind(BindingSpec::queue(queue, "amq.fanout"))?;
        }
        let [first, second] = [(); 2].map(|()| fixture.expect_message("jobs", "run"));
        assert!(first.properties().timestamp < second.properties().timestamp);
        assert!(wait_for_error(fixture, "queue \"full\" refused").last_tick.is_some());
        Ok(())
    });
}

#[test]
fn invalid_schedule_is_refused_with_the_wrong_value() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let create_named = |name: &str, message| ScheduleSpec::new(name, "@daily", message).queue("jobs");
        for (spec, cause) in [
            (create_spec("61 * * * *"), "\"61 * * * *\""),
            (create_spec("*/0 * * * *"), "\"*/0 * * * *\""),
            (create_spec(""), "expected 5 or 6 fields"),
            (create_spec("* * * * * * 2031"), "but found 7"),
            (create_spec("@reboot"), "@daily"),
            // Daylight saving skips this hour in every year.
            (create_spec("* 2 * 3 0L").timezone("Europe/Berlin"), "no future time"),
            (create_spec("0 0 30 2 *"), "no future time"),
            (create_spec(&"1,".repeat(200)), "the cron expression is 400 bytes"),
            (create_spec("@daily").timezone("Europe/Atlantis"), "\"Europe/Atlantis\""),
            (create_spec("@daily").timezone(""), "unknown time zone"),
            (create_spec("@daily").queue("missing"), "no queue named \"missing\""),
            (create_spec("@daily").exchange("missing", ""), "no exchange named \"missing\""),
            (create_named("", Message::new("")), "name is empty"),
            (create_named(&"n".repeat(201), Message::new("")), "name length 201"),
            (create_named("large", Message::new(vec![0; 65_536])), "message size"),
            (create_named("header", Message::new("").header("CC", 7)), "CC"),
        ] {
            let error = fixture.set_schedule(spec).unwrap_err().to_string();
            assert!(error.contains(cause), "{cause:?} is not in {error:?}");
        }
        assert_eq!(fixture.schedules()?, []);
        let not_found = Error::NotFound { entity: Entity::Schedule, name: "report".into() };
        assert_eq!(fixture.delete_schedule("report"), Err(not_found));
        Ok(())
    });
}

#[test]
fn import_over_the_size_limit_changes_nothing_and_deleting_a_vhost_deletes_its_schedules() {
    run_each_restart_mode(|fixture| {
        let create_definitions = |count| {
            let mut definitions = Definitions::default();
            definitions.vhosts.push("shop".into());
            for number in 0..count {
                let spec = ScheduleSpec::new(format!("s{number}"), "@yearly", Message::new(vec![0; 60_000]));
                definitions.schedules.push(("shop".into(), spec.exchange("amq.fanout", "")));
            }
            definitions
        };
        let admin = fixture.connection.admin();
        let error = admin.import_definitions(create_definitions(280)).unwrap_err();
        assert!(error.to_string().contains("total message size"), "{error}");
        admin.import_definitions(create_definitions(2))?;
        assert_eq!(admin.export_definitions()?.schedules.len(), 2);
        admin.delete_vhost("shop")?;
        admin.create_vhost("shop")?;
        fixture.restart()?;
        assert_eq!(fixture.connection.admin().export_definitions()?.schedules, []);
        Ok(())
    });
}
