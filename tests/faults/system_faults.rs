//! Disk and clock faults, injected into the server's process only. Each test needs an external tool, so
//! they run with `--ignored`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use amq_protocol::frame::AMQPFrame;
use hutchmq::{Channel, ConsumeSpec, Error, Message, QueueSpec, Result};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::amqp::{Client, FRAME_MAX, connect_socket, encode_frame};
use crate::fixture::{
    KIB, MIB, build_body, connect, drain_queue, open_channel_with_queue, parse_number, publish_numbers,
    read_peak_memory, read_scale_variable,
};
use crate::support::{Server, send_signal, wait_until};

const SMALL_DISK: &str = "SMALL_DISK";

/// Reruns the calling test in a mount namespace, and passes `work` a file system of 96 MiB.
fn run_on_small_disk(work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if let Some(disk) = std::env::var_os(SMALL_DISK) {
        return work(disk.as_ref());
    }
    let disk = TempDir::new().unwrap();
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", r#"mount -t tmpfs -o size=96m none "$SMALL_DISK" && exec "$@""#, "sh"]);
    command.arg(std::env::current_exe().unwrap()).args([
        "--ignored",
        "--exact",
        thread::current().name().unwrap(),
    ]);
    assert!(command.env(SMALL_DISK, disk.path()).status().unwrap().success());
    Ok(())
}

fn start_server_on(disk: &Path) -> Server {
    let data = format!("--data-dir={}/data", disk.display());
    Server::start_with(&[&data, "--disk-free-limit=16MiB", "--journal-size=4MiB", "--segment-size=4MiB"])
}

/// Uses up the remaining disk space, as another program might.
fn fill_disk(disk: &Path) {
    let mut filler = File::options().append(true).create(true).open(disk.join("filler")).unwrap();
    assert_eq!(io::copy(&mut io::repeat(0), &mut filler).unwrap_err().kind(), io::ErrorKind::StorageFull);
}

fn is_blocked(server: &Server) -> bool {
    connect(server).unwrap().admin().status().unwrap().disk_alarm
}

/// Publishes until the disk alarm is raised, and returns the message count.
fn publish_until_blocked(server: &Server, channel: &Channel) -> Result<u64> {
    for number in 0.. {
        let receipt = channel.start_publish("", "jobs", Message::new(build_body(number, 64 * KIB)))?;
        wait_until("a confirm or the alarm", || receipt.try_wait().is_some() || is_blocked(server));
        if receipt.try_wait().transpose()?.is_none() {
            return Ok(number + 1);
        }
    }
    unreachable!("the disk is small")
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn full_disk_blocks_publishers_until_consumers_free_space() -> Result<()> {
    run_on_small_disk(|disk| {
        let server = start_server_on(disk);
        let channel = open_channel_with_queue(&server, "jobs")?;
        let count = publish_until_blocked(&server, &channel)?;
        let mut numbers = drain_queue(&server, "jobs")?;
        channel.wait_for_confirms()?;
        numbers.extend(drain_queue(&server, "jobs")?);
        assert!(count > 500 && numbers.into_iter().eq(0..count));
        Ok(())
    })
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn broker_starts_consumes_and_deletes_with_no_free_disk_space() -> Result<()> {
    run_on_full_disk(|server, disk| {
        assert!(is_blocked(server));
        let channel = connect(server)?.open_channel()?;
        // Acking one message at a time uses the most journal space.
        for (number, delivery) in (0..3000).zip(channel.consume(ConsumeSpec::new("jobs").prefetch(1))?) {
            let delivery = delivery?;
            assert_eq!(parse_number(delivery.body()), number);
            delivery.ack()?;
            thread::sleep(Duration::from_millis(5));
        }
        channel.close()?;
        let channel = open_channel_with_queue(server, "jobs")?;
        assert_eq!(channel.delete_queue("jobs")?, 47_000);
        wait_until("the disk alarm to clear", || !is_blocked(server));
        publish_numbers(&open_channel_with_queue(server, "jobs")?, "jobs", 0..10, KIB)?;
        assert_eq!(drain_queue(server, "jobs")?.len(), 10);
        fs::remove_file(disk.join("filler")).unwrap();
        Ok(())
    })
}

/// Runs `work` on a broker with a backlog that has started on a full disk: once after SIGKILL, once after
/// SIGTERM.
fn run_on_full_disk(work: impl Fn(&Server, &Path) -> Result<()>) -> Result<()> {
    run_on_small_disk(|disk| {
        for signal in [Signal::KILL, Signal::TERM] {
            let mut server = start_server_on(disk);
            publish_numbers(&open_channel_with_queue(&server, "jobs")?, "jobs", 0..50_000, 600)?;
            server.stop_with(signal);
            fill_disk(disk);
            server.restart();
            work(&server, disk)?;
        }
        Ok(())
    })
}

/// Returns the response with its head.
fn send_get_request(server: &Server, path: &str) -> String {
    let mut socket = connect_socket(server, "http");
    let head = "Host: localhost\r\nConnection: close\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    write!(socket, "GET {path} HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    io::read_to_string(socket).unwrap()
}

/// Injects faults into a server's `fdatasync` calls until it is dropped.
struct SyncFaultInjector(Child);

impl SyncFaultInjector {
    fn attach(server: &Server, fault: &str) -> Self {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-o/dev/null", "-etrace=fdatasync", &format!("-einject=fdatasync:{fault}")]);
        let mut strace = strace.arg(format!("-p{}", server.pid())).stderr(Stdio::piped()).spawn().unwrap();
        // strace writes to standard error once it has attached to every thread.
        strace.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self(strace)
    }
}

impl Drop for SyncFaultInjector {
    fn drop(&mut self) {
        send_signal(&self.0, Signal::KILL);
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs strace and the right to trace"]
fn failed_fsync_is_not_confirmed_and_stops_the_server() -> Result<()> {
    let mut server = Server::start();
    let channel = open_channel_with_queue(&server, "jobs")?;
    publish_numbers(&channel, "jobs", 0..100, KIB)?;
    // Fails only the first call, so a retry of the fsync would succeed.
    let _injector = SyncFaultInjector::attach(&server, "error=EIO:when=1");
    assert!(matches!(publish_numbers(&channel, "jobs", 100..101, KIB), Err(Error::OutcomeUnknown(_))));
    assert!(!server.wait().success() && server.read_log().contains("cannot sync"));
    server.restart();
    assert!(drain_queue(&server, "jobs")?.into_iter().take(100).eq(0..100));
    Ok(())
}

#[test]
#[ignore = "needs strace and the right to trace"]
fn stalled_disk_is_reported_and_keeps_heartbeats_working_and_memory_bounded() -> Result<()> {
    let server = Server::start_with(&["--memory-limit=128MiB"]);
    let seconds = read_scale_variable("STALL_SECONDS", 5);
    let channel = open_channel_with_queue(&server, "jobs")?;
    let mut observer = Client::connect(&server).log_in(FRAME_MAX, 2);
    let injector = SyncFaultInjector::attach(&server, &format!("delay_enter={}s", 2 * seconds));
    thread::scope(|scope| {
        let flood = scope.spawn(|| publish_numbers(&channel, "jobs", 0..300, MIB));
        let started = Instant::now();
        while started.elapsed().as_secs() < seconds {
            assert!(matches!(observer.read_frame(), Some(AMQPFrame::Heartbeat)));
            observer.write(&encode_frame(&AMQPFrame::Heartbeat));
            assert!(send_get_request(&server, "/healthz").starts_with("HTTP/1.1 200"));
        }
        let response = send_get_request(&server, "/api/health/checks/alarms");
        assert!(response.starts_with("HTTP/1.1 503") && response.contains("sync the journal"), "{response}");
        let metrics = send_get_request(&server, "/metrics");
        assert!(metrics.contains("hutchmq_stalled_publishers{cause=\"journal\"} 1"), "{metrics}");
        let admin = connect(&server)?.admin();
        assert!(admin.status()?.stall_reason.is_some_and(|reason| reason.contains("journal")));
        assert!(!flood.is_finished() && read_peak_memory(&server) < 128 * MIB);
        drop(injector);
        flood.join().unwrap()
    })?;
    wait_until("the end of the stall", || {
        send_get_request(&server, "/api/health/checks/alarms").starts_with("HTTP/1.1 200")
    });
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..300));
    Ok(())
}

#[test]
#[ignore = "needs strace and the right to trace"]
fn dead_letters_wait_for_a_stalled_disk_instead_of_filling_memory() -> Result<()> {
    let server = Server::start_with(&["--memory-limit=128MiB"]);
    let channel = open_channel_with_queue(&server, "failed")?;
    channel.declare_queue(QueueSpec::new("jobs").dead_letter_queue("failed"))?;
    publish_numbers(&channel, "jobs", 0..300, MIB)?;
    let jobs =
        channel.consume(ConsumeSpec::new("jobs").prefetch(300))?.take(300).collect::<Result<Vec<_>>>()?;
    let _injector = SyncFaultInjector::attach(&server, "delay_enter=5s:when=1");
    for delivery in jobs {
        delivery.reject()?;
    }
    wait_until("the dead letters", || channel.queue("failed").is_ok_and(|queue| queue.ready == 300));
    assert!(read_peak_memory(&server) < 128 * MIB, "peak memory was {} MiB", read_peak_memory(&server) / MIB);
    Ok(())
}

#[test]
#[ignore = "needs faketime"]
fn clock_jump_does_not_change_deadlines() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let offset_file = dir.path().join("offset");
    let hour = Duration::from_secs(3600);
    set_clock_offset(&offset_file, "+0");
    let server = start_with_fake_clock(&offset_file);
    let channel = open_channel_with_queue(&server, "jobs")?;
    channel.publish("", "jobs", Message::new("expires in an hour").ttl(hour))?;
    channel.publish("", "jobs", Message::new("due in an hour").delay(hour))?;
    for (ready, jump) in (2..).zip(["+2d", "-2d"]) {
        channel.publish("", "jobs", Message::new("due in a second").delay(Duration::from_secs(1)))?;
        set_clock_offset(&offset_file, jump);
        let connections = connect(&server)?.admin().connections()?;
        let skew = connections.last().unwrap().connected_at.duration_since(SystemTime::now());
        assert!(skew.unwrap_or_else(|behind| behind.duration()) > hour, "the server's clock has not moved");
        wait_until("the short delay", || {
            channel.queue("jobs").is_ok_and(|queue| (queue.ready, queue.delayed) == (ready, 1))
        });
    }
    Ok(())
}

#[test]
#[ignore = "needs faketime"]
fn clock_correction_does_not_change_deadlines_across_a_restart() -> Result<()> {
    let hour = Duration::from_secs(3600);
    for (initial_offset, is_clean_stop) in [("-2h", true), ("-2h", false), ("+2h", true), ("+2h", false)] {
        let dir = TempDir::new().unwrap();
        let offset_file = dir.path().join("offset");
        set_clock_offset(&offset_file, initial_offset);
        let mut server = start_with_fake_clock(&offset_file);
        set_clock_offset(&offset_file, "+0");
        let channel = open_channel_with_queue(&server, "jobs")?;
        channel.publish("", "jobs", Message::new("expires in an hour").ttl(hour))?;
        channel.publish("", "jobs", Message::new("due in an hour").delay(hour))?;
        channel.publish("", "jobs", Message::new("due in a second").delay(Duration::from_secs(1)))?;
        if is_clean_stop {
            assert!(server.stop().success());
        }
        server.restart();

        let channel = connect(&server)?.open_channel()?;
        wait_until("the short delay", || {
            channel.queue("jobs").is_ok_and(|queue| (queue.ready, queue.delayed) == (2, 1))
        });
        let enqueued_at = channel.queue("jobs")?.oldest_ready.unwrap();
        assert!(enqueued_at.elapsed().unwrap_or_else(|ahead| ahead.duration()) < hour);
    }
    Ok(())
}

fn set_clock_offset(offset_file: &Path, offset: &str) {
    let temporary_file = offset_file.with_extension("new");
    fs::write(&temporary_file, offset).unwrap();
    fs::rename(temporary_file, offset_file).unwrap();
}

/// Starts a server whose wall clock is shifted by the offset in `offset_file`.
fn start_with_fake_clock(offset_file: &Path) -> Server {
    let output =
        Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
    let library = String::from_utf8(output.stdout).unwrap();
    let variables = [
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME_TIMESTAMP_FILE", offset_file.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    Server::start_with_env(&[], &variables)
}
