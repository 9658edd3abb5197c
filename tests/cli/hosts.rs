//! `--url` with several hosts, and commands that lose their connection.

use std::io::{BufRead, BufReader, Write};

use hutchmq::QueueSpec;
use rustix::process::{Pid, Signal, kill_process};

use crate::command_runner::format_numbers;
use crate::support::{Server, wait_until};

fn format_url(scheme: &str, endpoint: &str, servers: &[Server; 2]) -> String {
    format!("{scheme}://{},{}/", servers[0].address(endpoint), servers[1].address(endpoint))
}

fn freeze_server(server: &Server) {
    kill_process(Pid::from_raw(server.pid() as i32).unwrap(), Signal::STOP).unwrap();
}

#[test]
fn publish_resends_unconfirmed_lines_in_order_to_the_next_host() {
    let servers = [(); 2].map(|()| Server::with_queue("jobs"));
    let mut publisher =
        servers[0].spawn(&format!("publish -q jobs --url {}", format_url("hutch", "native", &servers)));
    let mut input = publisher.0.stdin.take().unwrap();
    input.write_all(b"first\n").unwrap();
    wait_until("the first line", || servers[0].count_messages("jobs") == (1, 0));
    freeze_server(&servers[0]);
    input.write_all(format_numbers(0..1000).as_bytes()).unwrap();
    drop(input);
    assert_eq!(publisher.wait(), Some(0), "{}", publisher.read_stderr());
    let (ready_count, _) = servers[1].count_messages("jobs");
    let output = servers[1].run_ok(&format!("consume jobs --count {ready_count}"));
    // The first line is resent too if its confirm had not left the frozen broker.
    assert_eq!(output.trim_start_matches("first\n"), format_numbers(0..1000));
}

#[test]
fn resent_lines_keep_their_ids_so_that_a_queue_can_deduplicate_them() {
    const LINE_COUNT: u64 = 50_000;

    let mut server = Server::start();
    server
        .open_channel()
        .declare_queue(QueueSpec::new("jobs").deduplicate(std::time::Duration::from_secs(600)))
        .unwrap();
    let mut publisher = server.spawn("publish -q jobs --reconnect");
    let mut input = publisher.0.stdin.take().unwrap();
    let writer =
        std::thread::spawn(move || input.write_all(format_numbers(0..LINE_COUNT).as_bytes()).map(|()| input));
    wait_until("the first lines", || server.count_messages("jobs").0 > 0);
    server.restart();
    drop(writer.join().unwrap().unwrap());
    assert_eq!(publisher.wait(), Some(0), "{}", publisher.read_stderr());
    assert_eq!(server.count_messages("jobs"), (LINE_COUNT, 0));
    assert!(server.run_ok(&format!("consume jobs --count {LINE_COUNT}")) == format_numbers(0..LINE_COUNT));
}

#[test]
fn publish_stops_reconnecting_after_the_timeout() {
    let mut server = Server::with_queue("jobs");
    let mut publisher = server.spawn("publish -q jobs --reconnect --timeout 3s");
    let mut input = publisher.0.stdin.take().unwrap();
    input.write_all(b"first\n").unwrap();
    wait_until("the first line", || server.count_messages("jobs") == (1, 0));
    server.kill();
    input.write_all(b"second\n").unwrap();
    assert_eq!(publisher.wait(), Some(3));
    assert!(publisher.read_stderr().contains("no broker listens"));
}

#[test]
fn consume_continues_on_the_next_host() {
    let mut servers = [(); 2].map(|()| Server::with_queue("jobs"));
    servers[0].run_ok("publish -q jobs first");
    servers[1].run_ok("publish -q jobs second");
    let url = format_url("hutch", "native", &servers);
    let mut consumer = servers[0].spawn(&format!("consume jobs --count 2 --url {url}"));
    let mut lines = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "first");
    servers[0].kill();
    assert_eq!(lines.next().unwrap().unwrap(), "second");
    assert_eq!(consumer.wait(), Some(0), "{}", consumer.read_stderr());
}

#[test]
fn bench_skips_a_stopped_host() {
    let mut servers = [(); 2].map(|()| Server::start());
    let urls = [format_url("hutch", "native", &servers), format_url("amqp", "amqp", &servers)];
    servers[0].kill();
    for url in urls {
        assert_eq!(servers[1].run_json(&format!("bench --count 100 --url {url}"))["delivered"], 100);
    }
}
