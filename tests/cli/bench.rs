//! `hutchmq bench` verifies its run and deletes its queues. Performance is not tested.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Server, send_signal, wait_until};

#[test]
fn each_workload_is_verified_over_each_transport() {
    let server = Server::start();
    let workloads = [
        ("-n 3000 --window 0 --prefetch 0", 3000),
        ("-n 1001 --persistent -p 3 -c 2 --window 7 --prefetch 5", 1001),
        ("-n 1000 -q 5 -p 2 -c 2 --backlog", 1000),
        ("-n 500 --fanout -q 3 -c 2", 1500),
        ("-n 500 --topic 20 -q 2", 500),
        ("-n 5 --size 300KiB --queue-type quorum", 5),
        ("-n 300 --queue-type stream -c 3 -q 2", 900),
        ("-n 300 --queue-type stream --backlog --consume-delay 10ms", 300),
        ("-n 20 --rate 1000", 20),
    ];
    for transport in
        [format!("--url {}", server.url()), format!("--url {}", server.amqp_url()), "--embedded".into()]
    {
        for (workload, delivered) in workloads {
            let report = server.run_json(&format!("bench {workload} {transport}"));
            assert_eq!(report["delivered"], delivered, "{workload} {transport}");
            assert_eq!(report["latency_micros"].is_null(), workload.contains("--backlog"));
        }
    }
    assert_eq!(server.run_json("queue list"), json!([]));
    assert!(!server.run_ok("exchange list").contains("bench-"));
    assert_eq!(std::fs::read_dir(server.dir()).unwrap().count(), 2, "only the log and the data are left");
}

#[test]
fn lost_messages_fail_the_run() {
    let server = Server::start();
    server.run_ok(r#"policy set lossy ^bench- {"max-length":10}"#);
    server
        .run("bench -n 100 --backlog --timeout 3s")
        .assert_failure(1, &["90 of 100 messages never arrived"]);
    assert_eq!(server.run_json("queue list"), json!([]));
}

#[test]
fn interrupted_run_reports_results_and_deletes_its_queues() {
    let server = Server::start();
    let mut bench = server.spawn("bench --duration 1h --rate 100");
    wait_until("the first messages", || server.run_json("queue list")[0]["acked"].as_u64() > Some(0));
    send_signal(&bench.0, Signal::INT);
    assert_eq!(bench.wait(), Some(0));
    assert!(std::io::read_to_string(bench.0.stdout.take().unwrap()).unwrap().contains("verified"));
    assert_eq!(server.run_json("queue list"), json!([]));
}

#[test]
fn failed_amqp_login_is_reported() {
    let server = Server::start();
    server
        .run(&format!("bench --url {}", server.amqp_url().replace(":guest@", ":wrong@")))
        .assert_failure(5, &["ACCESS_REFUSED"]);
}
