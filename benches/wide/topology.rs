//! Many bindings, queues, channels and connections.

use hutchmq::{BindingSpec, Channel, ExchangeSpec, QueueSpec};

use crate::fixture::{
    Fixture, QUEUE, Rate, Result, build_small_message, drain_queue, format_queue_name, measure_rate,
    run_in_parallel,
};

/// Exactly one binding matches each message; all bindings match one of its two headers.
pub fn measure_headers_routing(bindings: u64) -> Result<Vec<Rate>> {
    const MESSAGES: u64 = 200_000;
    let fixture = Fixture::start()?;
    fixture.channel.declare_exchange(ExchangeSpec::headers("by-shop").transient())?;
    for shop in 0..bindings {
        let binding = BindingSpec::queue(QUEUE, "by-shop").argument("kind", "order");
        fixture.channel.bind(binding.argument("shop", shop.to_string()))?;
    }
    let route = measure_rate("messages", MESSAGES, || {
        for number in 0..MESSAGES {
            let message = build_small_message(number)
                .header("kind", "order")
                .header("shop", (number % bindings).to_string());
            fixture.channel.start_publish("by-shop", "", message)?;
        }
        Ok(fixture.channel.wait_for_confirms()?)
    })?;
    drain_queue(&fixture.channel, QUEUE, MESSAGES, |_| ())?;
    let delete =
        measure_rate("bindings deleted", bindings, || Ok(fixture.channel.delete_exchange("by-shop")?))?;
    assert!(fixture.channel.bindings()?.is_empty());
    Ok(vec![route, delete])
}

/// Each call waits for an fsync, so the calls are spread over many connections.
pub fn measure_queues(count: u64) -> Result<Vec<Rate>> {
    const CONNECTIONS: usize = 64;
    let fixture = Fixture::start()?;
    let connect = |_| Ok(fixture.connect()?.open_channel()?);
    let channels = (0..CONNECTIONS).map(connect).collect::<Result<Vec<_>>>()?;
    let for_each_queue = |label, call: fn(&Channel, &str) -> hutchmq::Result<()>| {
        let run_calls = |first, channel: &Channel| {
            Ok((first..count)
                .step_by(CONNECTIONS)
                .try_for_each(|number| call(channel, &format_queue_name(number)))?)
        };
        measure_rate(label, count, || run_in_parallel(&channels, run_calls))
    };
    let declare =
        for_each_queue("declared", |channel, name| channel.declare_queue(QueueSpec::new(name)).map(drop))?;
    let bind = for_each_queue("bound", |channel, name| channel.bind_queue(name, "amq.fanout", ""))?;
    assert_eq!(fixture.channel.bindings()?.len() as u64, count);
    let delete = for_each_queue("deleted", |channel, name| channel.delete_queue(name).map(drop))?;
    assert_eq!((fixture.channel.queues()?.len(), fixture.channel.bindings()?.len()), (1, 0));
    Ok(vec![declare, bind, delete])
}

pub fn measure_opening(count: u64) -> Result<Vec<Rate>> {
    let fixture = Fixture::start()?;
    let connection = fixture.connect()?;
    let connections = || (0..count).try_for_each(|_| Ok(fixture.connect()?.close()?));
    let channels = || (0..count).try_for_each(|_| Ok(connection.open_channel()?.close()?));
    let rates =
        vec![measure_rate("connections", count, connections)?, measure_rate("channels", count, channels)?];
    let totals = connection.admin().status()?.totals;
    assert_eq!((totals.connections_opened, totals.channels_opened), (count + 2, count + 1));
    Ok(rates)
}

pub fn measure_concurrent_connections(count: u64) -> Result<Vec<Rate>> {
    let fixture = Fixture::start()?;
    let mut channels = Vec::new();
    let open = measure_rate("opened", count, || {
        channels = (0..count).map(|_| Ok(fixture.connect()?.open_channel()?)).collect::<Result<_>>()?;
        Ok(())
    })?;
    assert_eq!(fixture.connect()?.admin().status()?.connections, count + 2);
    let publish = measure_rate("messages, one from each", count, || {
        for (number, channel) in (0..).zip(&channels) {
            channel.publish("", QUEUE, build_small_message(number).transient())?;
        }
        drain_queue(&fixture.channel, QUEUE, count, |_| ())
    })?;
    let close = measure_rate("closed", count, || {
        for channel in channels {
            channel.close()?;
        }
        Ok(())
    })?;
    Ok(vec![open, publish, close])
}
