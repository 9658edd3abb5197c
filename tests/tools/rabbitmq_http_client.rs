//! The `rabbitmq_http_client` crate, which decodes strictly, against the real binary.

#[path = "../support/mod.rs"]
mod support;

use std::process::Stdio;

use rabbitmq_http_client::blocking_api::Client;
use rabbitmq_http_client::commons::{
    BindingDestinationType, PaginationParams, PolicyTarget, SupportedProtocol,
};
use rabbitmq_http_client::password_hashing::{base64_encoded_salted_password_hash_sha256, salt};
use rabbitmq_http_client::requests::{
    BindingDeletionParams, ExchangeParams, PolicyParams, UserParams, VirtualHostParams,
};
use serde_json::{Map, Value, json};
use support::{Server, wait_for, wait_until};

type TestResult = Result<(), Box<dyn std::error::Error>>;

fn create_client(
    server: &Server,
    user: &'static str,
    password: &'static str,
) -> Client<String, &'static str, &'static str> {
    Client::new(format!("http://{}/api", server.address("http")), user, password)
}

fn to_object(json: Value) -> Map<String, Value> {
    json.as_object().expect("an object").clone()
}

#[test]
fn broker_and_its_health_decode() -> TestResult {
    let server = Server::start();
    let api = create_client(&server, "guest", "guest");
    let overview = api.overview()?;
    assert_eq!(overview.product_name, "hutchmq");
    assert_eq!(api.get_cluster_name()?.name, overview.cluster_name);
    assert_eq!(api.list_nodes()?.len(), 1);
    assert_eq!(api.get_node_info(&overview.node)?.os_pid, server.pid());
    api.health_check_cluster_wide_alarms()?;
    api.health_check_local_alarms()?;
    api.health_check_port_listener(server.address("amqp").port())?;
    api.health_check_protocol_listener(SupportedProtocol::AMQP)?;
    for failed in
        [api.health_check_port_listener(1), api.health_check_protocol_listener(SupportedProtocol::MQTT)]
    {
        assert!(format!("{failed:?}").contains("HealthCheckFailed"), "{failed:?}");
    }
    Ok(())
}

#[test]
fn topology_messages_and_definitions_decode() -> TestResult {
    let server = Server::start();
    let api = create_client(&server, "guest", "guest");
    api.create_vhost(&VirtualHostParams::named("shop"))?;
    api.declare_quorum_queue("shop", "billing")?;
    api.declare_exchange("shop", &ExchangeParams::durable_topic("orders", None))?;
    let arguments = Some(to_object(json!({"note": 1})));
    api.bind_queue("shop", "billing", "orders", Some("order.#"), arguments.clone())?;
    api.declare_policy(&PolicyParams {
        vhost: "shop",
        name: "short",
        pattern: "^billing$",
        apply_to: PolicyTarget::Queues,
        priority: 1,
        definition: to_object(json!({"max-length": 100})),
    })?;
    assert!(
        api.publish_message("shop", "orders", "order.paid", "42", to_object(json!({"priority": 1})))?.routed
    );

    let queue = api.get_queue_info("shop", "billing")?;
    assert_eq!(
        (queue.message_count, queue.queue_type.as_str(), queue.policy.as_deref()),
        (1, "quorum", Some("short"))
    );
    assert_eq!(api.list_queues_with_details()?.len(), 1);
    assert_eq!(
        api.list_queues_in_paged("shop", &PaginationParams { page: Some(1), page_size: Some(5) })?.len(),
        1
    );
    assert!(api.list_exchanges()?.iter().any(|exchange| exchange.name == "orders"));
    assert_eq!((api.list_vhosts()?.len(), api.list_bindings()?.len(), api.list_policies()?.len()), (2, 2, 1));
    assert_eq!(api.get_messages("shop", "billing", 5, "ack_requeue_false")?[0].payload, "42");
    assert_eq!(api.export_cluster_wide_definitions_as_data()?.queues.len(), 1);
    assert_eq!(api.export_vhost_definitions_as_data("shop")?.bindings.len(), 1);

    let export = serde_json::from_str(&api.export_cluster_wide_definitions()?)?;
    api.delete_vhost("shop", false)?;
    api.import_cluster_wide_definitions(export)?;
    let binding = BindingDeletionParams {
        virtual_host: "shop",
        source: "orders",
        destination: "billing",
        destination_type: BindingDestinationType::Queue,
        routing_key: "order.#",
        arguments,
    };
    api.delete_binding(&binding, false)?;
    assert!(api.list_exchange_bindings_with_source("shop", "orders")?.is_empty());
    Ok(())
}

#[test]
fn user_created_from_a_password_hash_logs_in() -> TestResult {
    let server = Server::start();
    let api = create_client(&server, "guest", "guest");
    let password_hash = &base64_encoded_salted_password_hash_sha256(&salt(), "secret");
    api.create_user(&UserParams { name: "ann", password_hash, tags: "management" })?;
    assert_eq!(api.list_users_without_permissions()?.len(), 1);
    api.grant_full_permissions("ann", "/")?;
    assert_eq!(api.list_permissions_of("ann")?[0].read, ".*");
    assert_eq!(create_client(&server, "ann", "secret").current_user()?.name, "ann");
    api.delete_users(vec!["ann"])?;
    assert_eq!(api.list_users()?.len(), 1);
    Ok(())
}

#[test]
fn connections_channels_and_consumers_decode() -> TestResult {
    let server = Server::start();
    let api = create_client(&server, "guest", "guest");
    api.declare_classic_queue("/", "jobs")?;
    let mut worker = support::create_command()
        .args(["consume", "jobs", "--url", &server.url()])
        .stderr(Stdio::null())
        .spawn()?;
    let consumer = wait_for("the consumer", || api.list_consumers().expect("consumers decode").pop());
    let listings = (api.list_connections(), api.list_channels(), api.list_user_connections("guest"));
    worker.kill()?;
    worker.wait()?;
    let details = consumer.channel_details.expect("the channel's details");
    assert_eq!((&listings.0?[0].name, &listings.1?[0].name), (&details.connection_name, &details.name));
    assert_eq!(listings.2?.len(), 1);
    wait_until("the connection to close", || {
        api.list_connections().is_ok_and(|connections| connections.is_empty())
    });
    Ok(())
}
