//! The enforcement of topic permissions, limits and operator policies.

use hutchmq::*;

use crate::fixture::*;
use crate::support::{wait_for, wait_until};

/// A name with a character that is special in a regular expression.
const USER: &str = "ann.b";

/// Starts a broker with the user `USER`, who has all permissions in `/`.
fn start_broker() -> Result<(Fixture, Admin)> {
    let fixture = Fixture::start(Transport::Socket)?;
    let admin = fixture.broker.connect()?.admin();
    admin.set_user(UserSpec::new(USER).password(Password::Clear("secret".into())))?;
    admin.set_permission(Permission::all(USER, "/"))?;
    Ok((fixture, admin))
}

fn connect_user(fixture: &Fixture, vhost: &str) -> Result<Connection> {
    ConnectOptions::new().no_reconnect().open(&format!("hutch://{USER}:secret@{}/{vhost}", fixture.address()))
}

fn restrict_topics(admin: &Admin, exchange: &str, write: &str, read: &str) -> Result<()> {
    admin.set_topic_permission(TopicPermission {
        user: USER.into(),
        vhost: "/".into(),
        exchange: exchange.into(),
        write: write.into(),
        read: read.into(),
    })
}

#[test]
fn topic_permission_restricts_every_routing_key_of_a_message() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    let channel = connect_user(&fixture, "")?.open_channel()?.allow_unroutable();
    let publish = |key: &str, message: Message| channel.publish("amq.topic", key, &message);
    publish("other", Message::new(""))?;

    restrict_topics(&admin, "amq.topic", "^{vhost}{username}$", ".*")?;
    restrict_topics(&admin, "amq.direct", "^never$", ".*")?;
    publish("/ann.b", Message::new("").cc(["/ann.b"]))?;
    assert_error!(publish("/annxb", Message::new("")), Error::AccessRefused(reason) if reason.contains("topic '/annxb'"));
    assert_error!(publish("/ann.b", Message::new("").cc(["other"])), Error::AccessRefused(_));
    assert_error!(publish("/ann.b", Message::new("").bcc(["other"])), Error::AccessRefused(_));
    let route = Value::Array(vec!["amq.topic".into(), "other".into()]);
    let forged = Message::new("").header("x-original-route", route);
    assert_error!(channel.publish("", "jobs", &forged), Error::AccessRefused(_));
    channel.publish("amq.direct", "other", Message::new(""))?;
    fixture.open_channel()?.allow_unroutable().publish("amq.topic", "other", Message::new(""))?;

    restrict_topics(&admin, "amq.topic", "", ".*")?;
    publish("", Message::new(""))?;
    assert_error!(publish("other", Message::new("")), Error::AccessRefused(_));
    admin.clear_topic_permissions(USER, "/", Some("amq.topic"))?;
    assert_eq!(admin.topic_permissions()?.len(), 1);
    publish("other", Message::new(""))
}

#[test]
fn topic_permission_restricts_binding_and_unbinding() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    let channel = connect_user(&fixture, "")?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    channel.bind_queue("jobs", "amq.topic", "#")?;
    restrict_topics(&admin, "amq.topic", ".*", r"^order\.")?;
    channel.bind_queue("jobs", "amq.topic", "order.#")?;
    assert_error!(channel.bind_queue("jobs", "amq.topic", "*.paid"), Error::AccessRefused(_));
    assert_error!(
        channel.bind(BindingSpec::exchange("amq.fanout", "amq.topic").key("#")),
        Error::AccessRefused(_)
    );
    assert_error!(channel.unbind(BindingSpec::queue("jobs", "amq.topic").key("#")), Error::AccessRefused(_));
    channel.unbind(BindingSpec::queue("jobs", "amq.topic").key("order.#"))
}

#[test]
fn topic_permission_applies_to_open_transactions_and_to_schedules() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    let connection = connect_user(&fixture, "")?;
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    channel.bind_queue("jobs", "amq.topic", "invoice")?;
    let spec = ScheduleSpec::new("ping", "* * * * * *", Message::new("")).exchange("amq.topic", "tick");
    channel.set_schedule(spec.clone())?;
    let transaction = connection.open_channel()?;
    transaction.select_transactions()?;
    transaction.publish("amq.topic", "invoice", Message::new(""))?;

    restrict_topics(&admin, "amq.topic", "^order$", ".*")?;
    assert_error!(transaction.commit(), Error::AccessRefused(_));
    assert_eq!(channel.queue("jobs")?.ready, 0);
    assert_error!(channel.set_schedule(spec), Error::AccessRefused(_));
    wait_until("a refused tick", || {
        channel.schedules().unwrap()[0]
            .last_error
            .as_ref()
            .is_some_and(|error| error.contains("topic 'tick'"))
    });
    Ok(())
}

#[test]
fn user_limits_count_across_connections_and_vhosts() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    admin.create_vhost("shop")?;
    admin.set_permission(Permission::all(USER, "shop"))?;
    let first = connect_user(&fixture, "")?;
    let channel = first.open_channel()?;
    admin.set_limit(Limit::new(USER, LimitKind::UserConnections, 2))?;
    admin.set_limit(Limit::new(USER, LimitKind::UserChannels, 1))?;
    let second = connect_user(&fixture, "shop")?;
    assert_error!(connect_user(&fixture, ""), Error::OverLimit(reason) if reason.contains("connection limit (2)"));
    assert_error!(second.open_channel(), Error::OverLimit(_));
    fixture.open_channel()?;

    channel.close()?;
    second.open_channel()?;
    first.close()?;
    let _third = connect_user(&fixture, "")?;
    admin.set_limit(Limit::new(USER, LimitKind::UserConnections, -1))?;
    connect_user(&fixture, "").map(drop)
}

#[test]
fn vhost_limits_restrict_new_connections_and_queues() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    admin.create_vhost("shop")?;
    admin.set_permission(Permission::all(USER, "shop"))?;
    admin.set_limit(Limit::new("shop", LimitKind::VhostConnections, 1))?;
    admin.set_limit(Limit::new("shop", LimitKind::VhostQueues, 1))?;
    let channel = connect_user(&fixture, "shop")?.open_channel()?;
    assert_error!(fixture.broker.connect_to("shop"), Error::OverLimit(_));

    // A consumer of direct replies has a queue, which does not count.
    let _replies = channel.consume_without_acks("amq.rabbitmq.reply-to")?;
    channel.declare_queue(QueueSpec::new("first"))?;
    channel.declare_queue(QueueSpec::new("first"))?;
    assert_error!(channel.declare_queue(QueueSpec::new("second")), Error::OverLimit(_));
    channel.delete_queue("first")?;
    channel.declare_queue(QueueSpec::new("second"))?;

    admin.clear_limit("shop", LimitKind::VhostConnections)?;
    wait_for("a connection", || connect_user(&fixture, "shop").ok());
    Ok(())
}

#[test]
fn operator_policy_caps_arguments_and_policies() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    let channel = fixture.create_jobs_queue(&["a", "b", "c"])?;
    channel.declare_queue(QueueSpec::new("short").max_length(1))?;
    channel.declare_queue(QueueSpec::new("long").max_length(100))?;
    let settings =
        Table::new().with("max-length", 50).with("message-ttl", 600_000).with("overflow", "reject-publish");
    channel.set_policy(Policy::new("own", "^jobs$", settings))?;
    let caps = Table::new().with("max-length", 2).with("message-ttl", 900_000).with("overflow", "drop-head");
    admin.set_operator_policy(Policy::new("cap", ".*", caps))?;
    let get_setting =
        |queue, name: &str| channel.queue(queue).unwrap().settings.get(name).and_then(Value::as_i64);

    assert_eq!(drain_queue(&channel, "jobs")?, ["b", "c"]);
    assert_eq!(get_setting("jobs", "x-message-ttl"), Some(600_000));
    assert_eq!(get_setting("short", "x-max-length"), Some(1));
    assert_eq!(get_setting("long", "x-max-length"), Some(2));
    let queue = channel.queue("long")?;
    assert_eq!((queue.policy, queue.operator_policy.as_deref()), (None, Some("cap")));

    admin.delete_operator_policy("/", "cap")?;
    assert_eq!(get_setting("jobs", "x-max-length"), Some(50));
    assert_eq!(get_setting("long", "x-max-length"), Some(100));
    Ok(())
}

#[test]
fn import_applies_no_intermediate_length_limit() -> Result<()> {
    let (fixture, admin) = start_broker()?;
    let channel = fixture.create_jobs_queue(&["a", "b", "c"])?;
    let build_cap = |name, length: i32| Policy::new(name, ".*", Table::new().with("max-length", length));
    let mut definitions = Definitions::default();
    definitions.operator_policies = vec![build_cap("fallback", 1), build_cap("preferred", 10).priority(1)];
    admin.import_definitions(definitions)?;
    assert_eq!(channel.queue("jobs")?.ready, 3);
    Ok(())
}
