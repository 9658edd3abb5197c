//! Authentication and authorization.

use std::time::{Duration, Instant};

use hutchmq::*;

use crate::fixture::*;
use crate::support::WAIT_TIMEOUT;

/// Adds the user `ann`, with permissions on names that start with `ann.`, and returns the user's URL.
fn add_restricted_user(fixture: &Fixture) -> Result<String> {
    let admin = fixture.connect()?.admin();
    let password = Password::Clear("p@ss/word".into());
    admin.set_user(UserSpec::new("ann").password(password))?;
    let pattern = || "^ann\\.".to_owned();
    admin.set_permission(Permission {
        configure: pattern(),
        write: pattern(),
        read: pattern(),
        ..Permission::all("ann", "/")
    })?;
    Ok(format!("hutch://ann:p%40ss%2Fword@{}/", fixture.address()))
}

#[test]
fn failed_login_does_not_reveal_the_password() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    for login in ["guest:hunter2", "nobody:hunter2"] {
        let opened = Connection::open(&format!("hutch://{login}@{}/", fixture.address()));
        assert_error!(opened, Error::LoginRefused(reason) if !reason.contains("hunter2"));
    }
    Ok(())
}

#[test]
fn unknown_user_is_rejected_no_faster_than_a_wrong_password() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    add_restricted_user(&fixture)?;
    for user in ["ann", "guest", "nobody"] {
        let started = Instant::now();
        assert_error!(
            Connection::open(&format!("hutch://{user}:wrong@{}/", fixture.address())),
            Error::LoginRefused(_)
        );
        assert!(started.elapsed() >= Duration::from_millis(250), "{user} was refused early");
    }
    Ok(())
}

#[test]
fn permissions_are_enforced() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    fixture.create_jobs_queue(&["secret"])?;
    let url = add_restricted_user(&fixture)?;
    let connection = Connection::open(&url)?;
    let channel = connection.open_channel()?;
    let admin = connection.admin();
    channel.declare_queue(QueueSpec::new("ann.jobs"))?;
    assert_error!(channel.declare_queue(QueueSpec::new("other")), Error::AccessRefused(_));
    assert_error!(channel.consume("jobs"), Error::AccessRefused(_));
    assert_error!(channel.peek("jobs", PeekSpec::default()), Error::AccessRefused(_));
    assert_error!(channel.publish("amq.topic", "", Message::new("")), Error::AccessRefused(_));
    assert_error!(admin.users(), Error::AccessRefused(_));
    assert_error!(admin.create_vhost("hers"), Error::AccessRefused(_));
    assert_error!(admin.import_definitions(Definitions::default()), Error::AccessRefused(_));

    fixture.connect()?.admin().create_vhost("shop")?;
    assert_error!(Connection::open(&format!("{url}shop")), Error::AccessRefused(_));
    Ok(())
}

#[test]
fn deleted_user_is_disconnected_and_stops_reconnecting() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let (connection, events) =
        EventReceiver::connect(ConnectOptions::new(), &add_restricted_user(&fixture)?)?;
    fixture.connect()?.admin().delete_user("ann")?;
    events.wait_for_event(|event| matches!(event, Event::GaveUp(Error::LoginRefused(_))));
    assert_error!(connection.open_channel(), Error::Closed(reason) if reason.contains("login refused"));
    Ok(())
}

#[test]
fn narrowed_read_permission_cancels_only_the_excluded_consumers() -> Result<()> {
    for is_import in [false, true] {
        let fixture = Fixture::start(Transport::Socket)?;
        let channel = fixture.open_channel()?;
        let admin = fixture.connect()?.admin();
        channel.declare_queue(QueueSpec::new("ann.jobs"))?;
        channel.declare_queue(QueueSpec::new("ann.payroll").argument("x-single-active-consumer", true))?;
        let ann = Connection::open(&add_restricted_user(&fixture)?)?.open_channel()?;
        let mut included = ann.consume("ann.jobs")?;
        let mut excluded = ann.consume("ann.payroll")?;
        let mut standby = channel.consume("ann.payroll")?;

        let narrowed = Permission { read: "jobs$".into(), ..Permission::all("ann", "/") };
        if is_import {
            let mut definitions = Definitions::default();
            definitions.permissions.push(narrowed);
            admin.import_definitions(definitions)?;
        } else {
            admin.set_permission(narrowed)?;
        }

        publish_text(&channel, "ann.payroll", "salary")?;
        publish_text(&channel, "ann.jobs", "job")?;
        assert_error!(excluded.next_timeout(WAIT_TIMEOUT), Error::Cancelled(reason) if reason.contains("read access"));
        assert_eq!(
            [
                format_delivery(&receive_delivery(&mut included)),
                format_delivery(&receive_delivery(&mut standby))
            ],
            ["job", "salary"]
        );
    }
    Ok(())
}

#[test]
fn user_without_a_password_field_keeps_the_password() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let url = add_restricted_user(&fixture)?;
    fixture.connect()?.admin().set_user(UserSpec::new("ann").tag("monitoring"))?;
    Connection::open(&url).map(drop)
}
