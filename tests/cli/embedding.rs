//! The broker as a library.

use std::net::TcpListener;

use hutchmq::{Broker, Builder, ConnectOptions, Endpoint, Entity, Error, Message, QueueSpec, Result};
use tempfile::TempDir;

#[test]
fn temporary_brokers_are_isolated_have_no_listener_and_leave_no_files() -> Result<()> {
    let first = Broker::temporary()?;
    let second = Broker::temporary()?;
    first.connect()?.open_channel()?.declare_queue(QueueSpec::new("jobs"))?;
    assert_eq!(second.connect()?.open_channel()?.queues()?, []);
    assert_eq!([first.url(), first.amqp_url(), first.http_url()], [None, None, None]);
    let dir = first.data_dir().to_owned();
    assert!(dir.exists());
    first.shutdown()?;
    assert!(!dir.exists());
    second.health()
}

#[test]
fn drop_closes_connections_and_unlocks_the_data_directory() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let broker = Broker::builder(dir.path()).listen("127.0.0.1:0").start()?;
    let embedded = broker.connect()?.open_channel()?;
    let remote = ConnectOptions::new().no_reconnect().open(&broker.url().unwrap())?.open_channel()?;
    embedded.declare_queue(QueueSpec::new("jobs"))?;
    remote.publish("", "jobs", Message::new("kept"))?;
    assert!(Broker::builder(dir.path()).start().is_err());
    drop(broker);

    let restarted = Broker::builder(dir.path()).start()?;
    assert!(embedded.queues().is_err() && remote.queues().is_err());
    assert_eq!(restarted.connect()?.open_channel()?.get("jobs")?.unwrap().body(), b"kept");
    Ok(())
}

#[test]
fn failed_start_unlocks_the_data_directory() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    let builder =
        Broker::builder(dir.path()).listen("127.0.0.1:0").http_listen(occupied.local_addr().unwrap());
    assert!(matches!(builder.start(), Err(Error::Io(text)) if text.contains("http_listen")));
    Broker::builder(dir.path()).start()?.shutdown()
}

#[test]
fn value_out_of_range_is_reported_by_start() {
    assert!(
        matches!(Builder::temporary().workers(0).start(), Err(Error::Config(text)) if text.contains("workers"))
    );
    assert!(matches!(Builder::temporary().set("colour", "red"), Err(Error::Config(_))));
}

#[test]
fn connect_to_requires_an_existing_virtual_host() -> Result<()> {
    let broker = Builder::temporary().amqp_listen("127.0.0.1:0").start()?;
    assert!(matches!(broker.connect_to("staging"), Err(Error::NotFound { entity: Entity::Vhost, .. })));
    broker.connect()?.admin().create_vhost("staging")?;
    assert_eq!(broker.connect_to("staging")?.vhost(), "staging");
    let address = broker.address(Endpoint::Amqp).unwrap();
    assert_eq!(broker.amqp_url(), Some(format!("amqp://guest:guest@{address}/%2F")));
    Ok(())
}

#[test]
fn builder_loads_settings_from_a_file() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("hutchmq.toml");
    std::fs::write(&file, "max_message_size = 1024").unwrap();
    let broker = Builder::temporary().config_file(file)?.start()?;
    let result = broker.connect()?.open_channel()?.publish("", "jobs", Message::new(vec![0; 1025]));
    assert!(matches!(result, Err(Error::OverLimit(_))), "{result:?}");
    Ok(())
}
