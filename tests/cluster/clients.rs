//! The Rust client and the command line across failovers of real nodes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{Connection, Error, Message, QueueSpec, Result, Selection};
use rustix::process::Signal;

use crate::command_runner::format_numbers;
use crate::fixture::Cluster;
use crate::support::{WAIT_TIMEOUT, wait_until};

/// Far below the client's timeout of 30 seconds, and above what a busy test machine adds.
const MAX_CONFIRM_GAP: Duration = Duration::from_secs(10);

/// Returns a URL that lists the nodes in the order of `indexes`.
fn format_url(cluster: &Cluster, indexes: [usize; 3]) -> String {
    format!("hutch://{}/", indexes.map(|index| cluster.nodes[index].address("native").to_string()).join(","))
}

/// Publishes one message at a time, and sends the time of each confirm until the receiver is dropped.
fn publish_continuously(url: &str, confirm_times: &Sender<Instant>) -> Result<()> {
    let channel = Connection::open(url)?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    loop {
        match channel.publish("", "jobs", Message::new("resize")) {
            Ok(()) if confirm_times.send(Instant::now()).is_err() => return Ok(()),
            Ok(()) | Err(Error::OutcomeUnknown(_)) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Sends `signal` to the leader, and returns the longest interval between two confirms around the failover.
fn measure_confirm_gap(
    cluster: &Cluster,
    leader: usize,
    signal: Signal,
    confirm_times: Receiver<Instant>,
) -> Duration {
    let receive_confirm =
        || confirm_times.recv_timeout(WAIT_TIMEOUT).expect("the publisher receives confirms");
    let mut times = vec![receive_confirm()];
    cluster.send_signal(leader, signal);
    cluster.wait_for_leader(&[(leader + 1) % 3, (leader + 2) % 3]);
    times.extend(confirm_times.try_iter());
    times.extend((0..20).map(|_| receive_confirm()));
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}

fn check_confirms_resume(signal: Signal) {
    let mut cluster = Cluster::start();
    // The second order makes the leader the host that follows the connected one.
    for (first_host, order) in [("leader", [0, 1, 2]), ("follower", [1, 0, 2])] {
        let roles = cluster.wait_for_roles();
        let url = format_url(&cluster, order.map(|role| roles[role]));
        let (sender, confirm_times) = mpsc::channel();
        let publisher = thread::spawn(move || publish_continuously(&url, &sender).unwrap());
        let gap = measure_confirm_gap(&cluster, roles[0], signal, confirm_times);
        publisher.join().unwrap();
        println!("{signal:?}, connected to the {first_host}: no confirm for {gap:.2?}");
        assert!(gap < MAX_CONFIRM_GAP);
        cluster.nodes[roles[0]].restart();
    }
}

#[test]
fn confirms_resume_after_the_leader_is_killed() {
    check_confirms_resume(Signal::KILL);
}

#[test]
fn confirms_resume_after_the_leader_freezes() {
    check_confirms_resume(Signal::STOP);
}

#[test]
fn confirms_resume_after_the_leader_hands_over() {
    check_confirms_resume(Signal::TERM);
}

#[test]
fn publish_command_stores_each_line_once_in_a_deduplicating_queue() -> Result<()> {
    const LINE_COUNT: u64 = 50_000;

    let mut cluster = Cluster::start();
    let roles @ [leader, follower, _] = cluster.wait_for_roles();
    let channel = Connection::open(&cluster.nodes[follower].url())?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs").deduplicate(Duration::from_secs(600)))?;
    let mut publisher =
        cluster.nodes[follower].spawn(&format!("publish -q jobs --url {}", format_url(&cluster, roles)));
    let mut input = publisher.0.stdin.take().unwrap();
    let writer =
        thread::spawn(move || input.write_all(format_numbers(0..LINE_COUNT).as_bytes()).map(|()| input));
    wait_until("the first lines", || channel.queue("jobs").is_ok_and(|queue| queue.ready > 0));
    cluster.nodes[leader].kill();
    drop(writer.join().unwrap().unwrap());
    assert_eq!(publisher.wait(), Some(0), "{}", publisher.read_stderr());
    assert_eq!(cluster.nodes[follower].count_messages("jobs"), (LINE_COUNT, 0));
    let output = cluster.nodes[follower].run_ok(&format!("consume jobs --count {LINE_COUNT}"));
    assert!(output == format_numbers(0..LINE_COUNT));
    Ok(())
}

#[test]
fn login_that_meets_a_former_leader_is_not_refused_as_a_wrong_password() {
    let cluster = Cluster::start();
    let [leader, follower, _] = cluster.wait_for_roles();
    let mut socket = TcpStream::connect(cluster.nodes[leader].address("amqp")).unwrap();
    socket.write_all(b"AMQP\0\0\x09\x01").unwrap();
    let mut header = [0; 7];
    socket.read_exact(&mut header).unwrap();
    let payload_bytes = u32::from_be_bytes(header[3..].try_into().unwrap()) as usize;
    socket.read_exact(&mut vec![0; payload_bytes + 1]).unwrap();

    cluster.nodes[follower].run_ok("cluster transfer-leader");
    // The former leader applies this declaration only after it has unloaded its broker and its users.
    cluster.nodes[follower].run_ok("queue declare jobs");
    wait_until("the former leader to catch up", || {
        let status = cluster.get_status(leader);
        status["leader"] != cluster.addresses[leader]
            && status["members"].as_array().unwrap().iter().all(|member| member["lag"] == 0)
    });

    let start_ok = b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US";
    socket.write_all(&[&[1, 0, 0, 0, 0, 0, start_ok.len() as u8], &start_ok[..], &[0xce]].concat()).unwrap();
    let mut frame = [0; 13];
    socket.read_exact(&mut frame).unwrap();
    // `connection.close` (class 10, method 50) with the reply code 320, CONNECTION_FORCED.
    assert_eq!(frame[7..], [0, 10, 0, 50, 1, 64]);
}

#[test]
fn leader_without_a_majority_acknowledges_no_removal_from_an_empty_queue() -> Result<()> {
    let mut cluster = Cluster::start();
    let [leader, followers @ ..] = cluster.wait_for_roles();
    let open_channel = || Connection::open(&cluster.nodes[leader].url())?.open_channel();
    let [purging, deleting, redriving] = [open_channel()?, open_channel()?, open_channel()?];
    purging.declare_queue(QueueSpec::new("jobs"))?;
    for follower in followers {
        cluster.nodes[follower].kill();
    }
    // Concurrently, so that each request arrives before the leader steps down.
    thread::scope(|scope| {
        scope.spawn(|| purging.purge_queue("jobs").unwrap_err());
        scope.spawn(|| deleting.delete_messages("jobs", Selection::All).unwrap_err());
        scope.spawn(|| redriving.redrive("jobs", Selection::All).unwrap_err());
    });
    Ok(())
}
