//! `hutchmq consume QUEUE -- COMMAND`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use hutchmq::Message;
use rustix::process::Signal;

use crate::command_runner::{ChildProcess, CommandOutput, format_numbers, run_command};
use crate::support::{Server, send_signal, wait_for, wait_until};

/// Creates the file `started`, and blocks until the file `proceed` exists or the test's directory is deleted.
const BLOCKING_SCRIPT: &str = "touch started; while [ -e started ] && [ ! -e proceed ]; do sleep 0.02; done";

fn build_runner(server: &Server, flags: &str, script: &str) -> Command {
    let mut command = server.build_command(&format!("consume jobs {flags} -- sh -c"));
    command.arg(script);
    command
}

fn run_script(server: &Server, flags: &str, script: &str) -> CommandOutput {
    run_command(&mut build_runner(server, flags, script), b"")
}

/// Returns a runner whose command has created the file `started`.
fn start_blocked_runner(server: &Server, script: &str) -> ChildProcess {
    let stderr = fs::File::create(server.dir().join("stderr")).unwrap();
    let mut command = build_runner(server, "--concurrency 1", script);
    let runner = ChildProcess(command.stdout(Stdio::null()).stderr(stderr).spawn().unwrap());
    wait_until("the command starts", || server.dir().join("started").exists());
    runner
}

fn begin_drain(server: &Server, runner: &ChildProcess) {
    send_signal(&runner.0, Signal::TERM);
    wait_until("the drain begins", || {
        fs::read_to_string(server.dir().join("stderr")).unwrap().contains("waiting for 1 running command")
    });
}

fn start_server_with_failed_queue() -> Server {
    let server = Server::with_queue("failed");
    server.run_ok("queue declare jobs --dead-letter-queue failed");
    server
}

fn get_dead_letter_error(server: &Server) -> String {
    wait_for("a dead letter", || server.open_channel().get("failed").unwrap()).last_error().unwrap()
}

#[test]
fn count_limits_the_commands_and_success_acks() {
    let server = Server::with_queue("jobs");
    server.run_with_input("publish --queue jobs", format_numbers(0..20)).expect_success();
    assert_eq!(run_script(&server, "--count 3", "cat; echo").expect_success(), format_numbers(0..3));
    let output = run_script(&server, "--count 9 --concurrency 4", "echo \"$(cat)\"").expect_success();
    assert_eq!(output.lines().count(), 9);
    assert_eq!(run_script(&server, "--count 0", "cat").expect_success(), "");
    assert_eq!(server.count_messages("jobs"), (8, 0));
    assert!(!server.open_channel().get("jobs").unwrap().unwrap().redelivered());
}

#[test]
fn commands_run_concurrently_and_idle_waits_for_them() {
    let server = Server::with_queue("jobs");
    server.run_with_input("publish --queue jobs", "a\nb\nc\n").expect_success();
    let script =
        "touch $(cat); for i in $(seq 1000); do [ -e a -a -e b -a -e c ] && exit; sleep 0.02; done; exit 1";
    run_script(&server, "--concurrency 3 --idle 2s", script).expect_success();
    assert_eq!(server.open_channel().queue("jobs").unwrap().acked.total, 3);
}

#[test]
fn failure_is_retried_after_a_delay_with_its_error() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish --queue jobs resize");
    let script = r#"[ "$HUTCHMQ_MESSAGE_DELIVERY_COUNT" = 0 ] && { echo 'disk full' >&2; exit 3; }
        echo "$HUTCHMQ_MESSAGE_LAST_ERROR""#;
    let started_at = std::time::Instant::now();
    let output = run_script(&server, "--count 2", script);
    assert!(started_at.elapsed().as_secs() >= 1);
    assert!(output.stderr.starts_with("disk full\n"), "{}", output.stderr);
    assert_eq!(output.expect_success(), "exit status 3: disk full\n");
}

#[test]
fn rejected_message_without_a_target_is_held() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish --queue jobs resize");
    run_script(&server, "--count 1", "exit 65").expect_success();
    wait_until("the message is held", || server.open_channel().queue("jobs").unwrap().held == 1);
}

#[test]
fn error_is_the_end_of_a_long_standard_error_and_input_may_be_unread() {
    let server = start_server_with_failed_queue();
    server.open_channel().publish("", "jobs", Message::new(vec![b'x'; 4 << 20])).unwrap();
    let output = run_script(&server, "--count 1", r"seq 200000 >&2; printf 'a\000b' >&2; exit 65");
    assert!(output.stderr.starts_with(&format_numbers(1..200_001)));
    let error = get_dead_letter_error(&server);
    assert!(error.starts_with("exit status 65: ") && error.ends_with("200000\na\u{fffd}b"), "{error}");
    assert_eq!(error.len(), 4096);
}

#[test]
fn descendant_that_keeps_standard_error_open_does_not_delay_the_result() {
    let server = start_server_with_failed_queue();
    server.run_ok("publish --queue jobs resize");
    run_script(&server, "--count 1", &format!("({BLOCKING_SCRIPT}) & echo invalid >&2; exit 65"))
        .expect_success();
    assert_eq!(get_dead_letter_error(&server), "exit status 65: invalid");
}

#[test]
fn properties_are_variables_unless_they_cannot_be_passed() {
    let server = Server::with_queue("jobs");
    let message = Message::new("")
        .id("$(id) 7")
        .priority(3)
        .correlation_id("a\0b")
        .header("large", "x".repeat(70_000))
        .header("x-trace.id", "abc")
        .header("tries", 3);
    server.open_channel().publish("", "jobs", message).unwrap();
    let mut command = server.build_command("consume jobs --count 1 -- env");
    let output = run_command(command.env("HUTCHMQ_MESSAGE_REPLY_TO", "inherited"), b"").expect_success();
    let mut variables: Vec<_> =
        output.lines().filter_map(|line| line.strip_prefix("HUTCHMQ_MESSAGE_")).collect();
    variables.sort_unstable();
    let expected = [
        "DELIVERY_COUNT=0",
        "DELIVERY_MODE=2",
        "EXCHANGE=",
        "HEADER_TRIES=3",
        "HEADER_X_TRACE_ID=abc",
        "ID=$(id) 7",
        "OMITTED=HUTCHMQ_MESSAGE_CORRELATION_ID HUTCHMQ_MESSAGE_HEADER_LARGE HUTCHMQ_MESSAGE_HEADERS",
        "PRIORITY=3",
        "QUEUE=jobs",
        "REDELIVERED=false",
        "ROUTING_KEY=jobs",
    ];
    assert_eq!(variables, expected);
}

#[test]
fn program_that_cannot_run_leaves_the_messages_unchanged() {
    let server = Server::with_queue("jobs");
    server.run("consume jobs -- no-such-program").assert_failure(2, &["no-such-program", "PATH"]);
    server.run_ok("publish --queue jobs resize");
    let script = server.dir().join("script");
    fs::write(&script, "#!/no/such/interpreter\n").unwrap();
    server.run("consume jobs -- ./script").assert_failure(2, &["./script", "not an executable file"]);
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    server.run("consume jobs -- ./script").assert_failure(1, &["cannot run \"./script\""]);
    assert!(!server.open_channel().get("jobs").unwrap().unwrap().redelivered());
    server.run("consume missing -- true").assert_failure(4, &["missing"]);
    for flags in ["--", "--concurrency 2", "--concurrency 0 -- true", "--prefetch 5 -- true"] {
        assert_eq!(server.run(&format!("consume jobs {flags}")).code, Some(2), "{flags}");
    }
}

#[test]
fn first_signal_drains_even_if_it_is_duplicated() {
    let server = Server::with_queue("jobs");
    server.run_with_input("publish --queue jobs", "a\nb\n").expect_success();
    let mut runner = start_blocked_runner(&server, BLOCKING_SCRIPT);
    send_signal(&runner.0, Signal::INT);
    begin_drain(&server, &runner);
    fs::write(server.dir().join("proceed"), "").unwrap();
    assert_eq!(runner.wait(), Some(0));
    assert_eq!(server.count_messages("jobs"), (1, 0));
}

#[test]
fn second_signal_kills_a_command_that_ignores_sigterm() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish --queue jobs resize");
    let mut runner = start_blocked_runner(&server, &format!("trap '' TERM; exec 2>&-; {BLOCKING_SCRIPT}"));
    begin_drain(&server, &runner);
    send_signal(&runner.0, Signal::INT);
    assert_eq!(runner.wait(), Some(1));
    let delivery = wait_for("the retry", || server.open_channel().get("jobs").unwrap());
    assert_eq!(delivery.last_error().as_deref(), Some("killed by signal 9"));
}

#[test]
fn runner_continues_after_the_broker_is_killed() {
    let mut server = Server::with_queue("jobs");
    server.run_ok("publish --queue jobs resize");
    let mut runner = start_blocked_runner(&server, &format!("cat >> bodies; {BLOCKING_SCRIPT}"));
    server.kill();
    server.restart();
    fs::write(server.dir().join("proceed"), "").unwrap();
    wait_until("the redelivery is acked", || server.count_messages("jobs") == (0, 0));
    assert_eq!(fs::read_to_string(server.dir().join("bodies")).unwrap(), "resizeresize");
    send_signal(&runner.0, Signal::TERM);
    assert_eq!(runner.wait(), Some(0));
}
