//! `hutchmq schedule`.

use crate::command_runner::{CommandOutput, run_command};
use crate::support::{Server, wait_for};

fn set_schedule(server: &Server, cron: &str, arguments: &str) -> CommandOutput {
    run_command(server.build_command(&format!("schedule set {arguments}")).args(["--cron", cron]), b"")
}

#[test]
fn schedule_is_set_listed_exported_and_deleted() {
    let server = Server::with_queue("jobs");
    let output =
        set_schedule(&server, "30 6 * * *", "report --timezone Asia/Tokyo --queue jobs -H to=ann daily");
    assert!(output.expect_success().contains("T06:30:00+09:00"));
    set_schedule(&server, "* * * * * *", "ping --queue jobs hello").expect_success();
    assert_eq!(server.run_ok("consume jobs -n 1"), "hello\n");
    let table = server.run_ok("schedule list");
    assert!(["30 6 * * *", "Asia/Tokyo", "guest"].iter().all(|cell| table.contains(cell)), "{table}");
    server.run_ok("schedule delete ping");
    server.run("schedule delete ping").assert_failure(4, &["no schedule named \"ping\""]);

    let exported = server.run_ok("definitions export");
    let target = Server::start();
    target.run_with_input("definitions import -", &exported).expect_success();
    assert_eq!(target.run_ok("definitions export"), exported);
    assert_eq!(target.run_json("schedule list")[0]["properties"]["headers"]["to"], "ann");
}

#[test]
fn disk_alarm_blocks_ticks_and_is_reported() {
    let mut server = Server::with_queue("jobs");
    server.restart_with(&["--disk-free-limit=1000TiB"]);
    set_schedule(&server, "* * * * * *", "ping --queue jobs hello").expect_success();
    let error =
        wait_for("an error", || server.run_json("schedule list")[0]["last_error"].as_str().map(String::from));
    assert!(error.contains("low on disk"), "{error}");
    assert_eq!(server.count_messages("jobs"), (0, 0));
}
