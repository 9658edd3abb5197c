//! Runs the programs in `examples/`, which `cargo test` builds in the same target directory.

use std::env;
use std::process::Command;

fn run_example(name: &str) -> Vec<String> {
    let program = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    let dir = tempfile::tempdir().unwrap();
    let output = Command::new(program).current_dir(&dir).output().expect("`cargo build --examples` has run");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
}

#[test]
fn tour_prints_both_orders() {
    assert_eq!(run_example("tour"), ["first", "second"]);
}

#[test]
fn work_queue_processes_each_job_once() {
    let mut photos: Vec<_> =
        run_example("work_queue").iter().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect();
    photos.sort();
    assert_eq!(photos, [1, 2, 3, 4, 5, 6].map(|number| format!("photo-{number}.jpg")));
}

#[test]
fn each_subscriber_receives_the_event() {
    assert_eq!(run_example("publish_subscribe"), ["ann received: it rains", "bob received: it rains"]);
}

#[test]
fn topics_reach_the_queues_whose_patterns_match() {
    let errors = ["errors got billing.error", "errors got search.error"];
    let billing = ["billing got billing.error", "billing got billing.invoice.sent"];
    assert_eq!(run_example("topic_routing"), [errors, billing].concat());
}

#[test]
fn request_receives_its_reply() {
    assert_eq!(run_example("request_reply"), ["reply to 1: HELLO"]);
}

#[test]
fn worker_retries_and_then_dead_letters() {
    let mut lines = run_example("retrying_worker");
    lines.sort();
    let expected = [
        "attempt 1 for busy@example.com: failed",
        "attempt 1 for gone@example.com: failed",
        "attempt 2 for busy@example.com: sent",
        "attempt 2 for gone@example.com: failed",
        "attempt 3 for gone@example.com: failed",
        r#"dead-lettered {"to":"gone@example.com"}: mailbox unavailable"#,
    ];
    assert_eq!(lines, expected);
}
