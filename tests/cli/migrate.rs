//! `hutchmq migrate`, from one server to another.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{
    Connection, ConsumeSpec, Message, Password, PeekSpec, Peeked, Permission, QueueSpec, UserSpec,
};
use rustix::process::Signal;
use serde_json::json;

use crate::command_runner::{CommandOutput, format_numbers, run_command};
use crate::proxy::{ProxyAction, contains_bytes, start_proxy};
use crate::support::{Server, send_signal, wait_for, wait_until};

fn build_line(source: &Server, flags: &str) -> String {
    format!("migrate --from http://guest:guest@{} {flags}", source.address("http")).trim_end().into()
}

fn run_migration(source: &Server, destination: &Server, flags: &str) -> CommandOutput {
    destination.run(&build_line(source, flags))
}

fn publish_lines(server: &Server, queue: &str, lines: &str) {
    server.run_with_input(&format!("publish --queue {queue}"), lines).expect_success();
}

fn peek_messages(server: &Server, queue: &str) -> Vec<Peeked> {
    server.open_channel().peek(queue, PeekSpec::default().limit(10_000)).unwrap().messages
}

fn peek_lines(server: &Server, queue: &str) -> String {
    let messages = peek_messages(server, queue);
    messages.iter().map(|peeked| format!("{}\n", String::from_utf8_lossy(&peeked.message.body))).collect()
}

#[track_caller]
fn assert_failure_contains(output: &CommandOutput, expected: &str) {
    assert!(output.code == Some(1) && output.stderr.contains(expected), "{output:?}");
}

/// Runs a migration whose connection to `source` ends with `action` at its first `basic.ack`.
fn interrupt_at_first_ack(source: &Server, destination: &Server, action: ProxyAction) {
    const ACK_FRAME_PREFIX: [u8; 11] = [1, 0, 1, 0, 0, 0, 13, 0, 60, 0, 80];
    let address = start_proxy(source.address("amqp"), move |request| {
        if request.starts_with(&ACK_FRAME_PREFIX) { action } else { ProxyAction::Forward }
    });
    let output = run_migration(source, destination, &format!("--from-amqp amqp://{address}"));
    assert_failure_contains(&output, "1 queue could not be migrated");
}

/// Starts a proxy for the AMQP listener of `server`, which forwards 200 KB/s to the client. It replaces the offset
/// `last` with 0, as if the whole stream were one of RabbitMQ's chunks.
fn start_slow_proxy(server: &Server) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, upstream_address) = (listener.local_addr().unwrap(), server.address("amqp"));
    let forward_bytes = |mut input: &TcpStream, mut output: &TcpStream| {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = input.read(&mut buffer) {
            if let Some(index) = buffer[..length].windows(9).position(|field| field == b"S\0\0\0\x04last") {
                buffer[index..index + 9].copy_from_slice(b"l\0\0\0\0\0\0\0\0");
            }
            if output.write_all(&buffer[..length]).is_err() {
                break;
            }
            thread::sleep(Duration::from_micros(5 * length as u64));
        }
        let _ = output.shutdown(Shutdown::Write);
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = TcpStream::connect(upstream_address).unwrap();
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| forward_bytes(&upstream, &client));
                    forward_bytes(&client, &upstream);
                });
            });
        }
    });
    address
}

#[test]
fn migration_moves_queues_in_order_and_reports_counts() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    source.run_ok("queue declare orders --type quorum");
    publish_lines(&source, "jobs", &format_numbers(0..1000));
    publish_lines(&source, "orders", &format_numbers(0..3));

    let report = run_migration(&source, &destination, "--json").json();

    let expected = json!({
        "vhost": "/", "name": "jobs", "type": "classic",
        "source_before": 1000, "moved": 1000, "source_after": 0, "destination": 1000, "error": null,
    });
    assert_eq!(report["queues"][0], expected);
    assert_eq!(peek_lines(&destination, "jobs"), format_numbers(0..1000));
    assert_eq!(peek_lines(&destination, "orders"), format_numbers(0..3));
    assert_eq!(source.count_messages("jobs"), (0, 0));
    let admin = Connection::open(&destination.url()).unwrap().admin();
    assert_eq!((admin.users().unwrap().len(), admin.queues().unwrap().len()), (1, 2));
}

#[test]
fn migration_keeps_routes_and_properties_without_delaying_again() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    source.run_ok("queue declare copies");
    let admin = Connection::open(&source.url()).unwrap().admin();
    admin.set_user(UserSpec::new("ann").password(Password::Clear("secret".into()))).unwrap();
    admin.set_permission(Permission::all("ann", "/")).unwrap();
    let connection = Connection::open(&source.url().replace("guest:guest", "ann:secret")).unwrap();
    let channel = connection.open_channel().unwrap();
    channel.bind_queue("jobs", "amq.topic", "#").unwrap();
    let mut signed = Message::new(vec![7; 300_000]).header("region", "eu").priority(3).transient();
    signed.properties.user_id = Some("ann".into());
    channel.publish("amq.topic", "eu.resize", signed).unwrap();
    channel.publish("", "jobs", Message::new("").cc(["copies"])).unwrap();
    channel.publish("", "jobs", Message::new("due").delay(Duration::from_millis(1))).unwrap();
    wait_until("the delay to elapse", || source.count_messages("jobs") == (3, 0));
    let describe_messages = |server| -> Vec<_> {
        let messages = peek_messages(server, "jobs").into_iter();
        messages.map(|peeked| (peeked.exchange, peeked.routing_key, peeked.message)).collect()
    };
    let expected = describe_messages(&source);

    run_migration(&source, &destination, "").expect_success();

    assert!(describe_messages(&destination) == expected);
    assert_eq!(destination.count_messages("copies"), (1, 0));
}

#[test]
fn repeated_migration_skips_a_batch_that_was_stored_and_not_acked() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    publish_lines(&source, "jobs", &format_numbers(0..100));
    let address = start_proxy(destination.address("native"), |request| {
        if contains_bytes(request, br#""cleared""#) {
            ProxyAction::DropAndClose
        } else {
            ProxyAction::Forward
        }
    });

    let output = run_migration(&source, &destination, &format!("--url hutch://guest:guest@{address}"));
    assert_failure_contains(&output, "1 queue could not be migrated");
    assert_eq!((source.count_messages("jobs"), destination.count_messages("jobs")), ((100, 0), (16, 0)));
    run_migration(&source, &destination, "").expect_success();

    assert_eq!(peek_lines(&destination, "jobs"), format_numbers(0..100));
    assert_eq!(source.count_messages("jobs"), (0, 0));
}

#[test]
fn repeated_migration_duplicates_only_the_batch_whose_ack_was_lost() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    publish_lines(&source, "jobs", &format_numbers(0..100));

    interrupt_at_first_ack(&source, &destination, ProxyAction::DropAndClose);
    wait_until("the requeue", || source.count_messages("jobs") == (100, 0));
    run_migration(&source, &destination, "").expect_success();

    assert_eq!(peek_lines(&destination, "jobs"), format_numbers(0..16) + &format_numbers(0..100));
}

#[test]
fn repeated_migration_moves_redelivered_messages_that_equal_an_acked_batch() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    let publish_equal_messages = || {
        source.run_with_input("publish --queue jobs --id same", "x\n".repeat(50)).expect_success();
    };
    publish_equal_messages();
    let channel = source.open_channel();
    // Dropping a delivery requeues it.
    drop(Vec::from_iter((0..50).map(|_| channel.get("jobs").unwrap().unwrap())));
    wait_until("the requeue", || source.count_messages("jobs") == (50, 0));

    interrupt_at_first_ack(&source, &destination, ProxyAction::ForwardAndClose);
    wait_until("the ack", || source.count_messages("jobs") == (34, 0));
    publish_equal_messages();
    run_migration(&source, &destination, "").expect_success();

    assert_eq!((source.count_messages("jobs"), destination.count_messages("jobs")), ((0, 0), (100, 0)));
}

#[test]
fn memory_is_bounded_when_large_messages_follow_small_ones() {
    const CANCEL_METHOD_ID: [u8; 4] = [0, 60, 0, 30];
    const MESSAGE_COUNT: u8 = 136;
    for spec in [QueueSpec::new("jobs"), QueueSpec::new("jobs").auto_delete()] {
        let (source, destination) = (Server::start(), Server::start());
        let channel = source.open_channel();
        channel.declare_queue(spec.clone()).unwrap();
        destination.open_channel().declare_queue(spec).unwrap();
        let build_body = |index| vec![index; if index < 16 { 1 } else { 1024 * 1024 }];
        for index in 0..MESSAGE_COUNT {
            channel.publish("", "jobs", Message::new(build_body(index))).unwrap();
        }
        // As RabbitMQ can, the source sends its whole prefetch before it processes the cancel.
        let address = start_proxy(source.address("amqp"), move |request| {
            if request.get(7..11) == Some(&CANCEL_METHOD_ID) {
                wait_until("the deliveries", || {
                    channel
                        .queue("jobs")
                        .is_ok_and(|queue| queue.ready == 0 || queue.unacked == 16 && queue.ready == 120)
                });
            }
            ProxyAction::Forward
        });

        let child =
            destination.spawn(&build_line(&source, &format!("--follow --from-amqp amqp://{address}")));
        wait_until("the acks", || source.count_messages("jobs") == (0, 0));

        let status = std::fs::read_to_string(format!("/proc/{}/status", child.0.id())).unwrap();
        let [peak_kib, file_kib] = ["VmHWM:", "RssFile:"].map(|field| -> u64 {
            let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            value.trim_end_matches("kB").trim().parse().unwrap()
        });
        assert!(peak_kib - file_kib < 64 * 1024, "the peak is {} KiB", peak_kib - file_kib);
        assert_eq!(destination.count_messages("jobs"), (MESSAGE_COUNT.into(), 0));
        let channel = destination.open_channel();
        for index in 0..MESSAGE_COUNT {
            let delivery = channel.get("jobs").unwrap().unwrap();
            assert!(delivery.body()[..] == build_body(index), "message {index} differs");
            delivery.ack().unwrap();
        }
    }
}

#[test]
fn repeated_migration_copies_only_the_new_messages_of_a_stream() {
    let (source, destination) = (Server::with_queue("events --type stream"), Server::start());
    for range in [0..1500, 1500..1510] {
        publish_lines(&source, "events", &format_numbers(range.clone()));
        run_migration(&source, &destination, "").expect_success();
        assert_eq!(peek_lines(&destination, "events"), format_numbers(0..range.end));
    }
    assert_eq!(source.count_messages("events").0, 1510);
}

#[test]
fn migration_copies_the_last_chunk_of_a_stream_over_a_slow_link() {
    let (source, destination) = (Server::with_queue("events --type stream"), Server::start());
    publish_lines(&source, "events", &format!("{}\n", "x".repeat(10_000)).repeat(30));
    let flags = format!("--from-amqp amqp://{}", start_slow_proxy(&source));
    run_migration(&source, &destination, &flags).expect_success();
    assert_eq!(destination.count_messages("events").0, 30);
}

#[test]
fn migration_assigns_a_schedule_without_a_user_to_the_caller() {
    let destination = Server::start();
    let schedule =
        json!({"name": "ping", "vhost": "/", "cron": "0 0 1 1 *", "queue": "jobs", "payload": "x"});
    let definitions = json!({
        "users": [{"name": "guest", "password": "guest", "tags": ["administrator"]}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "jobs", "vhost": "/", "durable": true}],
        "schedules": [schedule],
    });
    let path = destination.dir().join("definitions.json");
    std::fs::write(&path, definitions.to_string()).unwrap();
    let source = Server::start_with(&[&format!("--definitions={}", path.display())]);
    assert_eq!(source.run_json("schedule list")[0]["user"], json!(null));
    run_migration(&source, &destination, "").expect_success();
    assert_eq!(destination.run_json("schedule list")[0]["user"], "guest");
}

#[test]
fn migration_deletes_its_temporary_user_if_that_cannot_connect() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    destination.run_ok("vhost set-limit / max-connections 1");
    // The previous command's connection can still count towards the limit.
    wait_until("a refusal of the temporary user", || {
        run_migration(&source, &destination, "").stderr.contains("migrate-")
    });
    let users = wait_for("the list of users", || {
        Some(destination.run("user list")).filter(|output| output.code == Some(0))
    });
    let users = users.expect_success();
    assert!(!users.contains("migrate-"), "{users}");
}

#[test]
fn migration_stops_at_a_length_limit_and_keeps_an_auto_delete_source() {
    let (source, destination) = (Server::start(), Server::start());
    for (server, range) in [(&destination, 0..2), (&source, 2..7)] {
        server.open_channel().declare_queue(QueueSpec::new("jobs").auto_delete().max_length(5)).unwrap();
        publish_lines(server, "jobs", &format_numbers(range));
    }

    assert_failure_contains(&run_migration(&source, &destination, "--dry-run"), "does not fit");
    assert_failure_contains(&run_migration(&source, &destination, ""), "is full");

    assert_eq!(peek_lines(&destination, "jobs"), format_numbers(0..5));
    assert_eq!(peek_lines(&source, "jobs"), format_numbers(5..7));
}

#[test]
fn migration_of_an_ordered_group_does_not_wait_for_the_timeout() {
    let (source, destination) = (Server::with_queue("jobs --ordered-groups"), Server::start());
    source.run_with_input("publish --queue jobs --group ann", format_numbers(0..20)).expect_success();

    let started_at = Instant::now();
    run_migration(&source, &destination, "--timeout 20s").expect_success();

    assert!(started_at.elapsed() < Duration::from_secs(20), "{:?}", started_at.elapsed());
    assert_eq!(peek_lines(&destination, "jobs"), format_numbers(0..20));
    assert_eq!(peek_lines(&source, "jobs"), "");
}

#[test]
fn migration_is_not_subject_to_the_consumer_timeout_of_its_source() {
    let (source, destination) = (Server::with_queue("jobs --consumer-timeout 1ms"), Server::start());
    source.run_with_input("publish --queue jobs", format_numbers(0..1000)).expect_success();

    run_migration(&source, &destination, "").expect_success();

    assert_eq!((source.count_messages("jobs"), destination.count_messages("jobs")), ((0, 0), (1000, 0)));
}

#[test]
fn migration_leaves_a_duplicate_at_the_source() {
    let (source, destination) = (Server::with_queue("jobs --dedup"), Server::with_queue("jobs --dedup"));
    destination.run_ok("publish --queue jobs --id b here");
    for id in ["a", "b", "c"] {
        source.run_ok(&format!("publish --queue jobs --id {id} {id}"));
    }

    assert_failure_contains(&run_migration(&source, &destination, ""), "deduplication would discard");

    assert_eq!(peek_lines(&destination, "jobs"), "here\na\n");
    assert_eq!(peek_lines(&source, "jobs"), "b\nc\n");
}

#[test]
fn dry_run_changes_nothing_and_definitions_only_moves_nothing() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    publish_lines(&source, "jobs", "a\n");
    let channel = source.open_channel();
    channel.declare_queue(QueueSpec::new("private").exclusive()).unwrap();
    let definitions = destination.run_ok("definitions export");

    let output = run_migration(&source, &destination, "--dry-run");
    assert!(output.code == Some(0) && output.stderr.contains("\"private\""), "{output:?}");
    assert_eq!(destination.run_ok("definitions export"), definitions);

    run_migration(&source, &destination, "--definitions-only").expect_success();
    assert_eq!((source.count_messages("jobs"), destination.count_messages("jobs")), ((1, 0), (0, 0)));
}

#[test]
fn refused_import_is_reported_and_moves_nothing() {
    let source = Server::with_queue("jobs");
    let destination = Server::with_queue("jobs --max-length 10");
    publish_lines(&source, "jobs", "a\n");
    for (flags, expected) in [("--dry-run", "the import would be refused"), ("", "nothing was migrated")] {
        assert_failure_contains(&run_migration(&source, &destination, flags), expected);
    }
    assert_eq!(source.count_messages("jobs"), (1, 0));
    assert_eq!(destination.run_json("user list").as_array().unwrap().len(), 1);
}

#[test]
fn vhost_flag_selects_one_vhost() {
    let (source, destination) = (Server::with_queue("other"), Server::start());
    for server in [&source, &destination] {
        server.run_ok("vhost add shop");
        server.run_ok("user grant guest --vhost shop");
    }
    source.run_ok("queue declare jobs --vhost shop");
    publish_lines(&source, "jobs --vhost shop", "a\n");
    publish_lines(&source, "other", "b\n");

    let report = run_migration(&source, &destination, "--vhost shop --json").json();

    assert_eq!(report["queues"][0]["destination"], 1);
    assert_eq!(source.count_messages("other"), (1, 0));
}

#[test]
fn migration_completes_in_a_vhost_at_its_queue_limit() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    source.run_ok("vhost set-limit / max-queues 1");
    for range in [0..3, 3..6] {
        publish_lines(&source, "jobs", &format_numbers(range.clone()));
        let output = run_migration(&source, &destination, "");
        assert!(output.code == Some(0) && output.stderr.contains("max-queues"), "{output:?}");
        assert_eq!(peek_lines(&destination, "jobs"), format_numbers(0..range.end));
    }
}

#[test]
fn follow_moves_new_messages_until_it_is_stopped() {
    let (source, destination) = (Server::with_queue("jobs"), Server::with_queue("jobs"));
    for server in [&source, &destination] {
        server.run_ok("queue declare events --type stream");
    }
    let mut child = destination.spawn(&build_line(&source, "--follow"));
    for count in 1..=2 {
        for queue in ["jobs", "events"] {
            publish_lines(&source, queue, "a\n");
            wait_until("the message to arrive", || destination.count_messages(queue).0 == count);
        }
    }
    send_signal(&child.0, Signal::INT);
    assert_eq!(child.wait(), Some(0), "{}", child.read_stderr());
    assert_eq!(source.count_messages("jobs"), (0, 0));
}

#[test]
fn migration_survives_a_new_password_for_its_own_login() {
    let (source, destination) = (Server::with_queue("jobs"), Server::start());
    publish_lines(&source, "jobs", "a\n");
    source.run_with_input("user password guest", "new/secret\n").expect_success();
    std::fs::write(destination.dir().join("password"), "new/secret\n").unwrap();
    let line = format!("migrate --json --from http://guest@{}", source.address("http"));

    let report = destination.run(&format!("{line} --from-password-file password")).json();
    assert_eq!(report["queues"][0]["moved"], 1);

    let repeated =
        run_command(destination.build_command(&line).env("HUTCHMQ_FROM_PASSWORD", "new/secret"), b"");
    assert_eq!(repeated.json()["queues"][0]["destination"], 1);
}

#[test]
fn migration_rejects_a_wrong_login_or_broker() {
    let [source, destination, unrelated] = [(); 3].map(|()| Server::with_queue("jobs"));
    publish_lines(&unrelated, "jobs", "a\n");

    let output = destination.run(&format!("migrate --from http://guest:hunter2@{}", source.address("http")));
    output.assert_failure(5, &["administrator"]);
    assert!(!output.stderr.contains("hunter2"));
    run_migration(&destination, &destination, "").assert_failure(2, &["that of the destination"]);
    run_migration(&source, &destination, &format!("--from-amqp {}", unrelated.amqp_url()))
        .assert_failure(2, &["is not the broker of --from"]);
    assert_eq!(unrelated.count_messages("jobs"), (1, 0));
}

#[test]
fn migration_moves_the_messages_before_an_oversized_one() {
    let source = Server::with_queue("jobs");
    let mut destination = Server::start_with(&["--max-message-size", "1KiB"]);
    let remaining_lines = format!("{}\nc\n", "x".repeat(2000));
    publish_lines(&source, "jobs", &format!("a\nb\n{remaining_lines}"));

    assert_failure_contains(&run_migration(&source, &destination, ""), "max_message_size");
    assert_eq!(peek_lines(&destination, "jobs"), "a\nb\n");
    assert_eq!(peek_lines(&source, "jobs"), remaining_lines);

    destination.stop();
    destination.restart_with(&["--max-message-size", "4KiB"]);
    run_migration(&source, &destination, "").expect_success();
    assert_eq!(peek_lines(&destination, "jobs"), format!("a\nb\n{remaining_lines}"));
}

#[test]
fn dry_run_reports_a_consumer_that_excludes_the_migration() {
    let (source, destination) = (Server::with_queue("exclusive"), Server::start());
    let channel = source.open_channel();
    channel.declare_queue(QueueSpec::new("single").single_active_consumer()).unwrap();
    channel.declare_queue(QueueSpec::new("shared")).unwrap();
    let specs =
        [ConsumeSpec::new("exclusive").exclusive(), ConsumeSpec::new("single"), ConsumeSpec::new("shared")];
    let _consumers = specs.map(|spec| channel.consume(spec.prefetch(1)).unwrap());
    for queue in ["exclusive", "single", "shared"] {
        publish_lines(&source, queue, "a\nb\n");
    }

    let output = run_migration(&source, &destination, "--dry-run");

    assert_failure_contains(&output, "2 queues would not be migrated");
    assert_failure_contains(&output, "single active consumer");
}

#[test]
fn migration_pauses_a_shovel_and_names_the_command_that_resumes_it() {
    let (source, destination) = (Server::start(), Server::start());
    source.run_ok("vhost add shop");
    source.run_ok("user grant guest --vhost shop");
    source.run_ok("shovel set mover --src-queue a --dest-queue b --vhost shop");

    let output = run_migration(&source, &destination, "--definitions-only");

    assert!(output.stderr.contains("`hutchmq shovel resume NAME --vhost VHOST`"), "{output:?}");
    destination.run_ok("shovel resume mover --vhost shop");
}

#[test]
fn truncated_chunked_response_is_reported() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mock = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let lines = io::BufRead::lines(io::BufReader::new(&socket)).map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        socket
            .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n")
            .unwrap();
        head
    });
    let output = Server::start().run(&format!("migrate --from http://guest:guest@{address}"));
    assert!(output.code != Some(0) && output.stderr.contains("truncated after 2 bytes"), "{output:?}");
    // Some proxies refuse HTTP/1.0.
    assert!(mock.join().unwrap()[0].ends_with(" HTTP/1.1"));
}
