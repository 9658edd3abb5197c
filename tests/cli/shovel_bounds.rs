//! A shovel's files and peers cannot exhaust the broker's memory or block its shutdown.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use crate::support::{Server, wait_until};

#[test]
fn oversized_or_blocking_certificate_file_is_refused() {
    let mut server = Server::start();
    let [large_path, pipe_path] = ["large.pem", "pipe.pem"].map(|name| server.dir().join(name));
    File::create(&large_path).unwrap().set_len(5 * 1024 * 1024).unwrap();
    assert!(Command::new("mkfifo").arg(&pipe_path).status().unwrap().success());
    for (path, expected) in [(large_path, "exceeds 4194304 bytes"), (pipe_path, "not a regular file")] {
        let uri = format!("amqps://{}?cacertfile={}", server.address("amqp"), path.display());
        server.run_ok(&format!("shovel set mover --src-queue inbox --dest-uri {uri}"));
        wait_until(expected, || server.run_ok("shovel list").contains(expected));
    }
    assert!(server.stop().success());
}

fn encode_frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, 1], &(payload.len() as u32).to_be_bytes()[..], payload, &[0xCE]].concat()
}

fn encode_delivery(body_bytes: usize) -> Vec<u8> {
    // An empty consumer tag, delivery tag 1, and an empty exchange name and routing key.
    let method = [0, 60, 0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];
    let header = [&[0, 60, 0, 0], &(body_bytes as u64).to_be_bytes()[..], &[0, 0]].concat();
    [encode_frame(1, &method), encode_frame(2, &header), encode_frame(3, &vec![0; body_bytes])].concat()
}

#[test]
fn deliveries_that_precede_the_close_of_a_source_are_not_buffered() {
    const CHANNEL_CLOSE_ID: [u8; 4] = [0, 20, 0, 40];
    let server = Server::with_queue("inbox");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ends = format!("--src-uri amqp://{} --src-queue inbox", listener.local_addr().unwrap());
    server.run_ok(&format!("shovel set mover {ends} --dest-queue outbox"));
    let (client, _) = listener.accept().unwrap();
    let upstream = TcpStream::connect(server.address("amqp")).unwrap();
    let [mut reply_input, mut reply_output] = [&upstream, &client].map(|socket| socket.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut reply_input, &mut reply_output));
    let proxy = thread::spawn(move || {
        let mut buffer = [0; 4096];
        let mut sent_count = 0;
        while let Ok(length @ 1..) = (&client).read(&mut buffer) {
            if buffer[..length].get(7..11) == Some(&CHANNEL_CLOSE_ID) {
                let delivery = encode_delivery(100_000);
                sent_count = (0..3000).take_while(|_| (&client).write_all(&delivery).is_ok()).count();
            }
            (&upstream).write_all(&buffer[..length]).unwrap();
        }
        sent_count
    });
    wait_until("the shovel to run", || server.run_json("shovel list")[0]["state"] == "running");
    server.run_ok("shovel pause mover");
    assert_eq!(proxy.join().unwrap(), 3000);
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 200_000, "the peak resident size is {peak_kib} KiB");
}
