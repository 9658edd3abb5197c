//! Virtual hosts, exchanges, queues and bindings, including invalid requests.

use hutchmq::*;

use crate::fixture::*;
use crate::support::wait_until;

test_each_transport!(
    declarations_can_be_looked_up_listed_and_deleted,
    each_kind_of_exchange_routes_by_its_rule,
    binding_without_a_key_uses_the_queues_name,
    deleting_a_queue_or_exchange_deletes_its_bindings,
    virtual_hosts_are_isolated,
    exclusive_queue_is_owned_by_its_connection_and_deleted_with_it,
    auto_delete_queue_is_deleted_with_its_last_consumer,
    purge_keeps_unacked_messages,
    conditional_deletes_check_their_condition,
    invalid_request_does_not_affect_the_channel,
    messages_can_be_peeked_deleted_and_redriven,
    update_keeps_the_messages,
);

fn declarations_can_be_looked_up_listed_and_deleted(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?;
    let queue = QueueSpec::new("jobs").max_length(5).argument("x-mine", Table::new().with("a", 1));
    let exchange = ExchangeSpec::topic("orders").transient().internal().argument("note", "kept");
    let binding = BindingSpec::queue("jobs", "orders").key("a.#").argument("why", true);
    for _ in 0..2 {
        assert_eq!(channel.declare_queue(queue.clone())?.spec, queue);
        channel.declare_exchange(exchange.clone())?;
        channel.bind(binding.clone())?;
    }
    assert_eq!(channel.queue("jobs")?.spec, queue);
    assert_eq!(channel.queues()?.len(), 1);
    assert_eq!(channel.exchange("orders")?, exchange);
    assert!(channel.exchanges()?.contains(&exchange));
    assert_eq!(channel.bindings()?, std::slice::from_ref(&binding));

    channel.unbind(binding)?;
    assert_eq!(channel.bindings()?, []);
    channel.delete_exchange("orders")?;
    channel.delete_queue("jobs")?;
    assert_error!(channel.queue("jobs"), Error::NotFound { entity: Entity::Queue, .. });
    assert_error!(channel.exchange("orders"), Error::NotFound { entity: Entity::Exchange, .. });
    Ok(())
}

fn each_kind_of_exchange_routes_by_its_rule(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?.allow_unroutable();
    let cases = [
        (ExchangeSpec::direct("direct"), "a.b", vec!["a.b"]),
        (ExchangeSpec::fanout("fanout"), "ignored", vec!["a.b", "a.c", "b"]),
        (ExchangeSpec::topic("topic"), "a.*", vec!["a.b", "a.c"]),
    ];
    for (exchange, pattern, expected) in cases {
        let name = exchange.name.clone();
        channel.declare_exchange(exchange)?;
        channel.declare_queue(QueueSpec::new(&name))?;
        channel.bind_queue(&name, &name, pattern)?;
        for key in ["a.b", "a.c", "b"] {
            channel.publish(&name, key, Message::new(key))?;
        }
        assert_eq!(drain_queue(&channel, &name)?, expected, "{name}");
    }
    channel.declare_exchange(ExchangeSpec::headers("headers"))?;
    channel.bind(BindingSpec::exchange("fanout", "headers").argument("region", "eu"))?;
    assert_eq!(channel.trace("headers", "", Message::new("").header("region", "eu"))?, ["fanout"]);
    assert!(channel.trace("headers", "", Message::new("").header("region", "us"))?.is_empty());
    Ok(())
}

fn binding_without_a_key_uses_the_queues_name(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    channel.bind(BindingSpec::queue("jobs", "amq.direct"))?;
    channel.publish("amq.direct", "jobs", Message::new("named"))?;
    assert_error!(channel.publish("amq.direct", "", Message::new("early")), Error::Unroutable { .. });
    channel.bind_queue("jobs", "amq.direct", "")?;
    channel.publish("amq.direct", "", Message::new("empty"))?;
    assert_eq!(drain_queue(&channel, "jobs")?, ["named", "empty"]);
    Ok(())
}

fn deleting_a_queue_or_exchange_deletes_its_bindings(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["one"])?;
    channel.declare_exchange(ExchangeSpec::fanout("all"))?;
    channel.bind_queue("jobs", "all", "")?;
    channel.bind_queue("jobs", "amq.topic", "#")?;
    channel.delete_exchange("all")?;
    assert_eq!(channel.bindings()?.len(), 1);
    assert_eq!(channel.delete_queue("jobs")?, 1);
    assert_eq!(channel.bindings()?, []);
    Ok(())
}

fn virtual_hosts_are_isolated(fixture: &Fixture) -> Result<()> {
    let root = fixture.create_jobs_queue(&["root"])?;
    assert_error!(fixture.connect_to("shop"), Error::NotFound { entity: Entity::Vhost, .. });
    fixture.connect()?.admin().create_vhost("shop")?;
    let connection = fixture.connect_to("shop")?;
    assert_eq!(connection.vhost(), "shop");
    let shop = connection.open_channel()?;
    assert_error!(shop.queue("jobs"), Error::NotFound { .. });
    shop.declare_queue(QueueSpec::new("jobs"))?;
    publish_text(&shop, "jobs", "shop")?;
    assert_eq!(drain_queue(&root, "jobs")?, ["root"]);
    assert_eq!(drain_queue(&shop, "jobs")?, ["shop"]);
    Ok(())
}

fn exclusive_queue_is_owned_by_its_connection_and_deleted_with_it(fixture: &Fixture) -> Result<()> {
    let owner = fixture.open_channel()?;
    let other = fixture.open_channel()?;
    let name = owner.declare_queue(QueueSpec::temporary())?.name;
    assert_ne!(name, owner.declare_queue(QueueSpec::temporary())?.name);
    assert_error!(other.consume(&name), Error::Locked(locked) if locked == name);
    publish_text(&other, &name, "anyone may publish")?;
    drop(owner);
    assert_error!(other.queue(&name), Error::NotFound { .. });
    Ok(())
}

fn auto_delete_queue_is_deleted_with_its_last_consumer(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::new("brief").auto_delete())?;
    let first = channel.consume("brief")?;
    let second = channel.consume("brief")?;
    first.cancel()?;
    assert_eq!(channel.queue("brief")?.consumers, 1);
    second.cancel()?;
    wait_until("the queue to be deleted", || matches!(channel.queue("brief"), Err(Error::NotFound { .. })));
    Ok(())
}

fn purge_keeps_unacked_messages(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["held", "two", "three"])?;
    let unacked = channel.get("jobs")?.expect("a message");
    assert_eq!(channel.purge_queue("jobs")?, 2);
    unacked.requeue()?;
    assert_eq!(drain_queue(&channel, "jobs")?, ["held*"]);
    Ok(())
}

fn conditional_deletes_check_their_condition(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["one"])?;
    let if_empty = DeleteIf { empty: true, unused: false };
    let if_unused = DeleteIf { empty: false, unused: true };
    channel.declare_exchange(ExchangeSpec::fanout("all"))?;
    channel.bind_queue("jobs", "all", "")?;
    assert_error!(channel.delete_exchange_if("all", if_unused), Error::Invalid(_));
    assert_error!(channel.delete_queue_if("jobs", if_empty), Error::Invalid(_));
    assert_eq!(channel.delete_queue_if("jobs", if_unused)?, 1);
    channel.delete_exchange_if("all", if_unused)
}

fn invalid_request_does_not_affect_the_channel(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["before"])?;
    let mut consumer = channel.consume("jobs")?;
    let before = receive_delivery(&mut consumer);
    let long = "x".repeat(256);

    assert_error!(channel.consume("nope"), Error::NotFound { entity: Entity::Queue, name } if name == "nope");
    assert_error!(channel.get("nope"), Error::NotFound { .. });
    assert_error!(channel.bind_queue("jobs", "nope", ""), Error::NotFound { entity: Entity::Exchange, .. });
    assert_error!(
        channel.publish("nope", "", Message::new("")),
        Error::NotFound { entity: Entity::Exchange, .. }
    );
    assert_error!(
        channel.declare_queue(QueueSpec::new("jobs").transient()),
        Error::Conflict { setting, existing, .. } if setting == "durable" && existing == "true"
    );
    assert_error!(channel.declare_exchange(ExchangeSpec::fanout("amq.mine")), Error::AccessRefused(_));
    assert_error!(
        channel.declare_queue(QueueSpec::new("new").argument("x-max-length", "many")),
        Error::Invalid(text) if text.contains("x-max-length")
    );
    assert_error!(channel.declare_queue(QueueSpec::new(&long)), Error::OverLimit(_));
    assert_error!(channel.declare_queue(QueueSpec::new("x".repeat(2 << 20))), Error::OverLimit(_));
    assert_error!(publish_text(&channel, &long, ""), Error::OverLimit(_));
    assert_error!(channel.publish("", "jobs", Message::new("").id(&long)), Error::OverLimit(_));
    assert_error!(
        channel.publish("", "jobs", Message::new("").header("h", long.repeat(1024))),
        Error::OverLimit(_)
    );
    assert_error!(channel.publish("", "jobs", Message::new(vec![0; (16 << 20) + 1])), Error::OverLimit(_));

    before.ack()?;
    publish_text(&channel, "jobs", "after")?;
    assert_eq!(format_delivery(&receive_delivery(&mut consumer)), "after");
    Ok(())
}

fn messages_can_be_peeked_deleted_and_redriven(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::new("failed"))?;
    channel.declare_queue(QueueSpec::new("jobs").dead_letter_queue("failed"))?;
    let messages = ["a", "b", "c"].map(|id| Message::new(id).id(id).header("n", 1));
    for message in &messages {
        channel.publish("", "jobs", message)?;
    }

    let first = channel.peek("jobs", PeekSpec::default().limit(2))?;
    let second_page = channel.peek("jobs", PeekSpec::default().start_at(first.next.expect("more")))?;
    let peeked_messages: Vec<_> = first.messages.into_iter().chain(second_page.messages).collect();
    assert!(peeked_messages.iter().map(|peeked| &peeked.message).eq(&messages));
    assert!(
        peeked_messages
            .iter()
            .all(|peeked| peeked.state == MessageState::Ready && peeked.routing_key == "jobs")
    );

    assert_eq!(channel.delete_messages("jobs", Selection::Ids(vec!["b".into()]))?, 1);
    channel.get("jobs")?.expect("a message").reject()?;
    wait_for_counts(&channel, "failed", 1, 0);
    assert_eq!(channel.redrive("failed", Selection::All)?.moved, 1);
    assert_eq!(drain_queue(&channel, "jobs")?, ["c", "a"]);
    Ok(())
}

fn update_keeps_the_messages(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["one"])?;
    let updated =
        channel.update_queue("jobs", QueueUpdate::new().max_length(1).overflow(Overflow::Refuse))?;
    assert_eq!(updated.settings.get("x-max-length").and_then(Value::as_i64), Some(1));
    assert_error!(publish_text(&channel, "jobs", "two"), Error::Refused { queue, .. } if queue == "jobs");
    assert_eq!(drain_queue(&channel, "jobs")?, ["one"]);
    Ok(())
}
