//! A broker that has exhausted its descriptors or threads, or is flooded with connections.

use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use hutchmq::{Connection, Error, Password, QueueSpec, Result, UserSpec};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::amqp::{AMQPClass, Client, connection, receive};
use crate::fixture::{
    KIB, MIB, connect, count_descriptors, drain_queue, open_channel_with_queue, publish_numbers,
    read_peak_memory, read_process_status,
};
use crate::support::{Server, wait_until};

const SMALL_FILE_FLAGS: [&str; 2] = ["--journal-size=256KiB", "--segment-size=64KiB"];

/// Lowers the server's `resource` limit to `limit` while `work` runs.
fn with_limit<T>(server: &Server, resource: Resource, limit: u64, work: impl FnOnce() -> T) -> T {
    let pid = Pid::from_raw(server.pid().cast_signed());
    let default_limit = getrlimit(resource);
    let before = prlimit(pid, resource, Rlimit { current: Some(limit), ..default_limit }).unwrap();
    let result = work();
    prlimit(pid, resource, before).unwrap();
    result
}

#[test]
fn store_without_descriptors_keeps_confirming_and_checkpoints_later() -> Result<()> {
    let mut server = Server::start_with(&SMALL_FILE_FLAGS);
    let channel = open_channel_with_queue(&server, "jobs")?;
    with_limit(&server, Resource::Nofile, 3, || {
        publish_numbers(&channel, "jobs", 0..600, KIB)?;
        wait_until("a checkpoint to fail", || server.read_log().contains("trying again"));
        publish_numbers(&channel, "jobs", 600..700, KIB)
    })?;
    publish_numbers(&channel, "jobs", 700..5000, KIB)?;
    server.restart();
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..5000));
    Ok(())
}

#[test]
fn broker_without_threads_rejects_new_connections_and_serves_existing_ones() -> Result<()> {
    // `RLIMIT_NPROC` does not apply to root, so thread stacks are made too large for the address space
    // limit.
    let stack_bytes = 256 * MIB;
    let mut server =
        Server::start_with_env(&SMALL_FILE_FLAGS, &[("RUST_MIN_STACK", &stack_bytes.to_string())]);
    let idle_threads = read_process_status(&server, "Threads");
    let channel = open_channel_with_queue(&server, "jobs")?;
    wait_until("idle threads to exit", || read_process_status(&server, "Threads") <= idle_threads + 1);
    with_limit(&server, Resource::As, read_process_status(&server, "VmSize") + stack_bytes / 2, || {
        let attempts: Vec<_> = (0..8).map(|_| connect(&server)).collect();
        let error = attempts.iter().find_map(|attempt| attempt.as_ref().err()).expect("a refusal");
        assert!(error.to_string().contains("thread"), "{error}");
        publish_numbers(&channel, "jobs", 0..5000, KIB)
    })?;
    channel.declare_queue(QueueSpec::new("later"))?;
    server.restart();
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..5000));
    Ok(())
}

#[test]
fn flood_of_connections_and_failed_logins_blocks_no_work_and_leaks_nothing() -> Result<()> {
    let server = Server::start();
    let channel = open_channel_with_queue(&server, "jobs")?;
    let password = Password::Clear("right".into());
    connect(&server)?.admin().set_user(UserSpec::new("ada").password(password))?;
    let open_before = count_descriptors(&server);
    let is_finished = AtomicBool::new(false);
    let repeat_until_finished = |attempt: &dyn Fn()| {
        for _ in 0..5 {
            attempt();
        }
        while !is_finished.load(Relaxed) {
            attempt();
        }
    };
    let fail_native_login = || {
        let login = Connection::open(&server.url().replace("guest:guest", "ada:wrong"));
        assert!(matches!(login, Err(Error::LoginRefused(_))), "{login:?}");
    };
    let fail_amqp_login = || {
        let mut client = Client::connect(&server);
        client.authenticate("PLAIN", b"\0ada\0wrong");
        assert_eq!(receive!(client, Connection connection::Close).reply_code, 403);
    };
    let open_idle_sockets =
        |endpoint| (0..200).map(|_| TcpStream::connect(server.address(endpoint)).unwrap()).collect();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| repeat_until_finished(&fail_native_login));
            scope.spawn(|| repeat_until_finished(&fail_amqp_login));
        }
        let _silent: [Vec<_>; 3] = ["native", "amqp", "http"].map(open_idle_sockets);
        let filled = publish_numbers(&channel, "jobs", 0..2000, KIB);
        is_finished.store(true, Relaxed);
        filled
    })?;
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..2000));
    wait_until("the descriptors to be closed", || count_descriptors(&server) <= open_before + 2);
    assert!(read_peak_memory(&server) < 200 * MIB, "peak memory was {} MiB", read_peak_memory(&server) / MIB);
    Ok(())
}
