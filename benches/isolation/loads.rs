//! Each function prepares a server, and returns a load that verifies its own result.

use std::thread;
use std::time::Duration;

use hutchmq::{
    BindingSpec, Channel, Connection, Definitions, Error, ExchangeSpec, Message, Policy, QueueSpec, Table,
};

use crate::probe::{Result, create_vhost};
use crate::support::Server;

pub type Load = Box<dyn FnOnce() -> Result<()> + Send>;

const KIB: usize = 1024;
const IMPORT_BATCH_SIZE: usize = 10_000;
/// More than the workers of a small machine.
const ROUTING_CONNECTION_COUNT: usize = 8;

fn open_channel(server: &Server) -> Result<Channel> {
    Ok(Connection::open(&server.url())?.open_channel()?.with_timeout(Duration::from_secs(600)))
}

fn format_queue_name(index: usize) -> String {
    format!("tenant{}.orders.worker-{index}", index % 200)
}

/// Imports the definitions that `append` adds for each index in `0..count`.
fn import_definitions(server: &Server, count: usize, append: impl Fn(usize, &mut Definitions)) -> Result<()> {
    let admin = Connection::open(&server.url())?.admin();
    for start in (0..count).step_by(IMPORT_BATCH_SIZE) {
        let mut definitions = Definitions::default();
        for index in start..count.min(start + IMPORT_BATCH_SIZE) {
            append(index, &mut definitions);
        }
        admin.import_definitions(definitions)?;
    }
    Ok(())
}

/// Imports `count` durable queues into `vhost`, and binds them to `exchange`, if any.
fn import_queues(server: &Server, vhost: &str, count: usize, exchange: Option<&str>) -> Result<()> {
    import_definitions(server, count, |index, definitions| {
        let name = format_queue_name(index);
        definitions.bindings.extend(exchange.map(|source| (vhost.into(), BindingSpec::queue(&name, source))));
        definitions.queues.push((vhost.into(), QueueSpec::new(name)));
    })
}

fn publish_to_each_queue(channel: &Channel, queue_count: usize) -> Result<()> {
    for index in 0..queue_count {
        channel.start_publish("", format_queue_name(index), Message::new("job"))?;
    }
    Ok(channel.wait_for_confirms()?)
}

/// Publishes 400 MiB, which is more than ten times the default `journal_size`.
fn trigger_checkpoints(channel: &Channel) -> Result<()> {
    channel.declare_queue(QueueSpec::new("busy").max_length(10))?;
    for _ in 0..6400 {
        channel.start_publish("", "busy", Message::new(vec![0; 64 * KIB]))?;
    }
    Ok(channel.wait_for_confirms()?)
}

fn create_policy(name: &str, pattern: &str) -> Policy {
    Policy::new(name, pattern, Table::from_iter([("max-length", 10)]))
}

pub fn prepare_checkpoint(server: &Server, queue_count: usize) -> Result<Load> {
    import_queues(server, "/", queue_count, None)?;
    let channel = open_channel(server)?;
    Ok(Box::new(move || {
        publish_to_each_queue(&channel, queue_count)?;
        trigger_checkpoints(&channel)
    }))
}

pub fn prepare_vhost_deletion(server: &Server, queue_count: usize) -> Result<Load> {
    let tenant = create_vhost(server, "tenant")?.open_channel()?;
    import_queues(server, "tenant", queue_count, None)?;
    publish_to_each_queue(&tenant, queue_count)?;
    let channel = open_channel(server)?;
    trigger_checkpoints(&channel)?;
    let admin = Connection::open(&server.url())?.admin();
    Ok(Box::new(move || {
        admin.delete_vhost("tenant")?;
        trigger_checkpoints(&channel)
    }))
}

pub fn prepare_large_fanout(server: &Server) -> Result<Load> {
    import_queues(server, "/", 250, Some("amq.fanout"))?;
    let channel = open_channel(server)?;
    Ok(Box::new(move || {
        channel.publish("amq.fanout", "", Message::new(vec![0; 8 * KIB * KIB]))?;
        // This publish waits until the copies of the first are written.
        channel.publish("amq.fanout", "", Message::new("job"))?;
        assert!(channel.queues()?.iter().all(|queue| queue.ready == 2));
        Ok(())
    }))
}

pub fn prepare_many_headers(server: &Server) -> Result<Load> {
    let channel = open_channel(server)?;
    channel.declare_queue(QueueSpec::new("matched"))?;
    let mut binding = BindingSpec::queue("matched", "amq.headers").argument("x-match", "any");
    let mut message = Message::new("job");
    for index in 0..600 {
        binding = binding.argument(format!("a{index}"), true).argument(format!("b{index}"), true);
        message = message.header(format!("b{index}"), true);
    }
    channel.bind(binding)?;
    Ok(Box::new(move || {
        channel.publish("amq.headers", "", message)?;
        assert_eq!(channel.queue("matched")?.ready, 1);
        Ok(())
    }))
}

pub fn prepare_policy_change(server: &Server) -> Result<Load> {
    let channel = open_channel(server)?;
    for index in 0..200 {
        channel.set_policy(create_policy(&format!("tenant{index}"), &format!(r"^tenant{index}\.")))?;
    }
    import_queues(server, "/", 50_000, None)?;
    Ok(Box::new(move || {
        channel.set_policy(create_policy("all", ".*").priority(1))?;
        assert_eq!(channel.queue(&format_queue_name(0))?.policy.as_deref(), Some("all"));
        Ok(())
    }))
}

pub fn prepare_backtracking_policy(server: &Server) -> Result<Load> {
    import_queues(server, "/", 1000, None)?;
    let channel = open_channel(server)?;
    Ok(Box::new(move || match channel.set_policy(create_policy("limit", r"^((?!tmp)\w+[.-]?)+\.dlq$")) {
        // The broker may reject the pattern for exceeding its backtracking limit.
        Ok(()) | Err(Error::Invalid(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }))
}

pub fn prepare_exchange_deletion(server: &Server) -> Result<Load> {
    let channel = open_channel(server)?;
    channel.declare_exchange(ExchangeSpec::fanout("events"))?;
    import_queues(server, "/", 100_000, Some("events"))?;
    Ok(Box::new(move || {
        channel.delete_exchange("events")?;
        assert!(channel.bindings()?.is_empty());
        Ok(())
    }))
}

pub fn prepare_wildcard_routing(server: &Server) -> Result<Load> {
    open_channel(server)?.declare_queue(QueueSpec::new("matched"))?;
    import_definitions(server, 10_000, |index, definitions| {
        let words: Vec<_> = (0..14).map(|bit| if index >> bit & 1 == 1 { "#.a" } else { "#.*" }).collect();
        definitions
            .bindings
            .push(("/".into(), BindingSpec::queue("matched", "amq.topic").key(words.join("."))));
    })?;
    create_routing_load(server, "amq.topic", 2)
}

pub fn prepare_exchange_chain(server: &Server) -> Result<Load> {
    let channel = open_channel(server)?;
    channel.declare_queue(QueueSpec::new("matched"))?;
    import_definitions(server, 50_000, |index, definitions| {
        let name = index.to_string();
        let binding = match index.checked_sub(1) {
            Some(previous) => BindingSpec::exchange(previous.to_string(), &name),
            None => BindingSpec::queue("matched", &name),
        };
        definitions.exchanges.push(("/".into(), ExchangeSpec::fanout(name)));
        definitions.bindings.push(("/".into(), binding));
    })?;
    create_routing_load(server, "49999", 50)
}

/// Several connections each publish `message_count` messages, with distinct keys of 100 words, through
/// `exchange` to the queue `matched`.
fn create_routing_load(server: &Server, exchange: &'static str, message_count: usize) -> Result<Load> {
    let channels = (0..ROUTING_CONNECTION_COUNT).map(|_| open_channel(server)).collect::<Result<Vec<_>>>()?;
    let publish_messages = move |channel: &Channel| {
        for index in 0..message_count {
            channel.start_publish(exchange, format!("{}{index}", "a.".repeat(99)), Message::new("job"))?;
        }
        channel.wait_for_confirms()
    };
    Ok(Box::new(move || {
        thread::scope(|scope| {
            let threads: Vec<_> =
                channels.iter().map(|channel| scope.spawn(move || publish_messages(channel))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a publisher does not panic"))
        })?;
        assert_eq!(channels[0].queue("matched")?.ready as usize, ROUTING_CONNECTION_COUNT * message_count);
        Ok(())
    }))
}
