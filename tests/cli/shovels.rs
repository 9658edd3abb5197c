//! `hutchmq shovel`, and shovels between two brokers that stop and crash.

use std::collections::BTreeSet;
use std::net::TcpListener;

use hutchmq::{Broker, Message, PeekSpec, QueueSpec, ShovelSpec, ShovelState, Table};

use crate::support::{Server, WAIT_TIMEOUT, wait_for, wait_until};

/// Publishes the numbers below `count` to `inbox`, each padded to `width` digits.
fn publish_numbers(server: &Server, count: usize, width: usize) {
    let lines = String::from_iter((0..count).map(|number| format!("{number:0width$}\n")));
    server.run_with_input("publish --queue inbox", lines).expect_success();
}

fn count_ready(server: &Server, queue: &str) -> u64 {
    server.open_channel().queue(queue).map_or(0, |queue| queue.ready)
}

fn consume_numbers(server: &Server) -> Vec<usize> {
    let output = server.run_ok(&format!("consume outbox -n {}", count_ready(server, "outbox")));
    output.lines().map(|line| line.parse().unwrap()).collect()
}

fn wait_for_state(server: &Server, state: &str) {
    wait_until(state, || server.run_json("shovel list")[0]["state"] == state);
}

#[test]
fn backlog_moves_in_order_in_every_ack_mode_and_direction() {
    let server = Server::with_queue("inbox");
    let remote = server.amqp_url();
    // The wide messages exceed the shovel's buffers.
    for (mode, source, destination, count, width) in [
        ("on-confirm", "amqp://", "amqp://", 2500, 4),
        ("on-publish", &remote, "amqp://", 2500, 4),
        ("no-ack", "amqp://", &remote, 2500, 4),
        ("on-confirm", &remote, &remote, 300, 50_000),
        ("on-confirm", "amqp://", "amqp://", 300, 50_000),
    ] {
        publish_numbers(&server, count, width);
        let ends =
            format!("--src-uri {source} --src-queue inbox --dest-uri {destination} --dest-queue outbox");
        server.run_ok(&format!("shovel set mover {ends} --ack-mode {mode} --delete-after queue-length"));
        wait_until("the shovel to delete itself", || server.open_channel().shovels().unwrap().is_empty());
        assert_eq!(consume_numbers(&server), Vec::from_iter(0..count), "{mode} {source} {destination}");
        assert_eq!(count_ready(&server, "inbox"), 0);
    }
}

#[test]
fn crash_of_either_broker_loses_no_message() {
    let mut source = Server::with_queue("inbox");
    let mut target = Server::with_queue("outbox");
    publish_numbers(&source, 3000, 4);
    let ends = format!("--src-uri {} --src-queue inbox --dest-queue outbox", source.amqp_url());
    target.run_ok(&format!("shovel set mover {ends} --prefetch 10 --reconnect-delay 1"));
    wait_until("the first messages", || count_ready(&target, "outbox") > 0);
    source.kill();
    wait_for_state(&target, "terminated");
    let table = target.run_ok("shovel list");
    assert!(table.contains("source amqp://127.0.0.1") && !table.contains("guest:guest"), "{table}");
    source.restart();
    wait_for_state(&target, "running");
    target.restart();
    wait_until("an empty source", || {
        source.open_channel().queue("inbox").is_ok_and(|queue| queue.ready + queue.unacked == 0)
    });
    assert_eq!(BTreeSet::from_iter(consume_numbers(&target)), BTreeSet::from_iter(0..3000));
}

#[test]
fn alarm_at_the_destination_blocks_a_shovel_with_a_bounded_buffer() {
    for runs_on_target in [false, true] {
        let source = Server::with_queue("inbox");
        let mut target = Server::with_queue("outbox");
        publish_numbers(&source, 600, 50_000);
        target.restart_with(&["--disk-free-limit=1000TiB"]);
        let (host, uri_flag) = if runs_on_target {
            (&target, format!("--src-uri {}", source.amqp_url()))
        } else {
            (&source, format!("--dest-uri {}", target.amqp_url()))
        };
        host.run_ok(&format!(
            "shovel set mover {uri_flag} --src-queue inbox --dest-queue outbox --reconnect-delay 1"
        ));
        let channel = host.open_channel();
        let shovel = wait_for("the shovel to block", || {
            channel
                .shovels()
                .unwrap()
                .pop()
                .filter(|shovel| shovel.state == ShovelState::Blocked && shovel.pending > 150)
        });
        assert!(shovel.reason.as_ref().unwrap().contains("disk") && shovel.pending < 400, "{shovel:?}");
        assert!(target.stop().success());
        target.restart_with(&["--disk-free-limit=1MiB"]);
        wait_until("every message", || count_ready(&target, "outbox") >= 600);
        assert_eq!(consume_numbers(&target), Vec::from_iter(0..600));
    }
}

#[test]
fn pause_and_shutdown_duplicate_nothing_and_the_paused_state_is_stored() {
    let mut server = Server::with_queue("inbox");
    publish_numbers(&server, 3000, 4);
    server.run_ok("shovel set mover --src-queue inbox --dest-queue outbox --prefetch 10");
    wait_until("the first messages", || count_ready(&server, "outbox") > 0);
    server.run_ok("shovel restart mover");
    server.run_ok("shovel pause mover");
    assert!(server.stop().success());
    server.restart();
    wait_for_state(&server, "paused");
    server.run_ok("shovel resume mover");
    assert!(server.stop().success());
    server.restart();
    wait_until("every message", || count_ready(&server, "outbox") >= 3000);
    assert_eq!(consume_numbers(&server), Vec::from_iter(0..3000));
    server.run_ok("shovel delete mover");
    server.run("shovel pause mover").assert_failure(4, &["no shovel named \"mover\""]);
}

#[test]
fn message_with_cc_reaches_only_the_destination_queue_and_keeps_its_properties() {
    let server = Server::with_queue("inbox");
    server.run_ok("queue declare copies");
    let channel = server.open_channel();
    let message = Message::new("order").id("7").cc(["inbox", "copies"]);
    for (index, uri) in ["amqp://".into(), server.amqp_url()].iter().enumerate() {
        channel.publish("", "inbox", &message).unwrap();
        server.run_ok(&format!(
            "shovel set mover --src-queue inbox --dest-uri {uri} --dest-queue outbox --delete-after 1"
        ));
        wait_until("the shovel to delete itself", || channel.shovels().unwrap().is_empty());
        let count = index as u64 + 1;
        assert_eq!(["inbox", "copies", "outbox"].map(|queue| count_ready(&server, queue)), [0, count, count]);
        let peeked = &channel.peek("outbox", PeekSpec::default()).unwrap().messages[index];
        assert!(peeked.routing_key == "outbox" && peeked.message == message, "{peeked:?}");
    }
}

#[test]
fn remote_uri_has_the_syntax_of_any_other_amqp_uri() {
    let server = Server::with_queue("inbox");
    server.run_with_input("user password guest", "a#b\n").expect_success();
    let address = server.address("amqp");
    let url = format!("--url {}", server.url().replace("guest:guest", "guest:a#b"));
    let uri = format!("amqp://guest:a#b@{address},{address}");
    server.run_ok(&format!("shovel set mover --src-queue inbox --dest-uri {uri} --dest-queue outbox {url}"));
    wait_until("the shovel to run", || {
        server.run_json(&format!("shovel list {url}"))[0]["state"] == "running"
    });
    assert!(!server.run_ok(&format!("shovel list {url}")).contains("a#b"));
    server
        .run(&format!("shovel set mover --src-queue inbox --dest-uri amqp://ann:1?x@ {url}"))
        .assert_failure(1, &["ambiguous"]);
}

#[test]
fn running_shovel_is_paused_in_the_broker_that_imports_it() {
    let server = Server::start();
    let definition =
        r#"{"src-queue": "inbox", "dest-queue": "outbox", "dest-queue-args": {"x-max-length": 5}}"#;
    server.run_with_input("shovel set mover --file -", definition).expect_success();
    wait_for_state(&server, "running");
    assert!(server.open_channel().queue("outbox").unwrap().spec.arguments.get("x-max-length").is_some());

    let file = server.dir().join("definitions.json");
    server.run_ok("definitions export definitions.json");
    let target = Server::start_with(&[&format!("--definitions={}", file.display())]);
    assert_eq!(target.run_json("shovel list")[0]["state"], "paused");

    let embedded = Broker::temporary().unwrap();
    let connection = embedded.connect().unwrap();
    let exported = hutchmq::Connection::open(&server.url()).unwrap().admin().export_definitions().unwrap();
    connection.admin().import_definitions(exported).unwrap();
    assert_eq!(connection.open_channel().unwrap().shovels().unwrap()[0].state, ShovelState::Paused);
}

#[test]
fn embedded_broker_runs_a_shovel_that_stops_after_its_count() {
    let broker = Broker::temporary().unwrap();
    let channel = broker.connect().unwrap().open_channel().unwrap();
    channel.declare_queue(QueueSpec::new("inbox")).unwrap();
    for body in ["1", "2", "3"] {
        channel.publish("", "inbox", Message::new(body)).unwrap();
    }
    let source =
        Table::new().with("src-uri", "amqp://").with("src-queue", "inbox").with("src-delete-after", 2);
    channel
        .set_shovel(ShovelSpec::new("mover", source.with("dest-uri", "amqp://").with("dest-queue", "outbox")))
        .unwrap();
    wait_until("the shovel to delete itself", || channel.shovels().unwrap().is_empty());
    assert_eq!(["inbox", "outbox"].map(|queue| channel.queue(queue).unwrap().ready), [1, 2]);
    broker.shutdown().unwrap();
}

#[test]
fn unresponsive_peer_does_not_delay_a_shutdown() {
    let mut server = Server::start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert;
    let path = server.dir().join("ca.pem");
    std::fs::write(&path, certificate.pem()).unwrap();
    let query = format!("connection_timeout={}", 2 * WAIT_TIMEOUT.as_millis());
    server.run_ok(&format!("shovel set plain --src-queue inbox --dest-uri amqp://{address}?{query}"));
    let uri = format!("amqps://{address}?{query}&cacertfile={}", path.display());
    server.run_ok(&format!("shovel set tls --src-queue inbox --dest-uri {uri}"));
    listener.set_nonblocking(true).unwrap();
    let _sockets = [(); 2].map(|()| wait_for("a connection", || listener.accept().ok()));
    assert!(server.stop().success());
}
