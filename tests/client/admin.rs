//! Broker-wide operations, and policies.

use hutchmq::*;

use crate::fixture::*;

test_each_transport!(
    status_and_lists_reflect_current_activity,
    users_and_permissions_can_be_managed,
    policy_applies_until_it_is_deleted,
    definitions_can_be_imported_into_another_broker,
    broker_starts_from_a_backup,
    connection_closed_by_an_administrator_reports_the_reason,
);

fn status_and_lists_reflect_current_activity(fixture: &Fixture) -> Result<()> {
    let connection = fixture.connect()?;
    let admin = connection.admin();
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    for body in ["1", "2", "3"] {
        publish_text(&channel, "jobs", body)?;
    }
    let _consumer = channel.consume(ConsumeSpec::new("jobs").tag("mine").prefetch(1))?;
    wait_for_counts(&channel, "jobs", 2, 1);

    let status = admin.status()?;
    assert_eq!((status.connections, status.queues, status.ready, status.totals.received), (1, 1, 2, 3));
    assert_eq!(admin.vhosts()?, ["/"]);
    assert_eq!(admin.queues()?[0].published.total, 3);
    assert_eq!(admin.connections()?[0].user, admin.whoami()?.name);
    assert_eq!(admin.channels()?[0].published, 3);
    let consumer = &admin.consumers()?[0];
    assert_eq!((consumer.spec.tag.as_str(), consumer.unacked), ("mine", 1));
    Ok(())
}

fn users_and_permissions_can_be_managed(fixture: &Fixture) -> Result<()> {
    let admin = fixture.connect()?.admin();
    let password = Password::Clear("secret".into());
    admin.set_user(UserSpec::new("ann").password(password).tag("monitoring"))?;
    let ann = admin.users()?.into_iter().find(|user| user.name == "ann").expect("the new user");
    assert!(matches!(ann.password, Some(Password::Argon2(_))) && ann.tags == ["monitoring"]);

    let permission = Permission::all("ann", "/");
    admin.set_permission(permission.clone())?;
    assert!(admin.permissions()?.contains(&permission));
    admin.clear_permission("ann", "/")?;
    assert!(!admin.permissions()?.contains(&permission));
    admin.delete_user("ann")?;
    assert_error!(admin.delete_user("ann"), Error::NotFound { entity: Entity::User, .. });
    Ok(())
}

fn build_length_policy() -> Policy {
    Policy::new("short", "^jobs", Table::new().with("max-length", 9i64))
        .apply_to(PolicyTarget::Queues)
        .priority(-1)
}

fn policy_applies_until_it_is_deleted(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    channel.set_policy(build_length_policy())?;
    assert_eq!(channel.policies()?, [build_length_policy()]);
    assert_eq!(channel.queue("jobs")?.policy.as_deref(), Some("short"));
    channel.delete_policy("short")?;
    assert_eq!(channel.queue("jobs")?.policy, None);
    Ok(())
}

fn definitions_can_be_imported_into_another_broker(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let admin = fixture.connect()?.admin();
    admin.create_vhost("shop")?;
    channel.declare_exchange(ExchangeSpec::topic("orders"))?;
    channel.bind_queue("jobs", "orders", "#")?;
    channel.set_policy(build_length_policy())?;
    let definitions = admin.export_definitions()?;
    assert_eq!((definitions.vhosts.len(), definitions.queues.len(), definitions.bindings.len()), (2, 1, 1));

    let other = Fixture::start(Transport::Socket)?;
    let admin = other.connect()?.admin();
    admin.import_definitions(definitions.clone())?;
    assert_eq!(admin.export_definitions()?, definitions);
    admin.delete_vhost("shop")?;
    assert_eq!(admin.vhosts()?, ["/"]);
    Ok(())
}

fn broker_starts_from_a_backup(fixture: &Fixture) -> Result<()> {
    fixture.create_jobs_queue(&["saved"])?;
    let dir = tempfile::tempdir().unwrap();
    fixture.connect()?.admin().backup(&dir.path().join("copy"))?;
    let copy = Broker::builder(dir.path().join("copy")).start()?;
    assert_eq!(drain_queue(&copy.connect()?.open_channel()?, "jobs")?.len(), 1);
    copy.shutdown()
}

fn connection_closed_by_an_administrator_reports_the_reason(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let mut consumer = channel.consume("jobs")?;
    let admin = fixture.connect()?.admin();
    admin.close_connection(&admin.consumers()?[0].connection.name, "maintenance")?;
    assert_error!(consumer.next().expect("an error"), Error::Closed(reason) if reason.contains("maintenance"));
    assert_error!(channel.queue("jobs"), Error::Closed(reason) if reason.contains("maintenance"));
    Ok(())
}
