//! The filter flags of `hutchmq queue peek`, `delete-message` and `redrive`.

use serde_json::json;

use crate::support::{Server, wait_until};

fn start_server_with_dead_letters() -> Server {
    let server = Server::with_queue("failed");
    server.run_ok("queue declare jobs --dead-letter-queue failed");
    for (id, tenant) in [("a", "acme"), ("b", "acme"), ("c", "other")] {
        server
            .run_ok(&format!("publish -q jobs to-{id} --id {id} --header tenant={tenant} --header size:=3"));
        server.open_channel().get("jobs").unwrap().unwrap().reject().unwrap();
    }
    wait_until("the dead letters", || server.count_messages("failed") == (3, 0));
    server
}

#[test]
fn peek_finds_messages_and_names_missing_ids() {
    let server = start_server_with_dead_letters();
    for flags in ["--id c", "--header tenant=other --header size=3", "--contains o-c --header size:=3"] {
        assert_eq!(server.run_json(&format!("queue peek failed {flags}"))["payload"], "to-c");
    }
    server.run("queue peek failed --id x --id a --id y").assert_failure(4, &[r#"no such message: "x", "y""#]);
    server.run("queue peek failed --contains absent").assert_failure(0, &["no match in 3 messages"]);
    server.run("queue peek failed --id a --id c -n 1").assert_failure(0, &["--from"]);
}

#[test]
fn delete_and_redrive_take_the_filter() {
    let server = start_server_with_dead_letters();
    let redriven = server.run_json("queue redrive failed --header tenant=acme --contains to-b");
    assert_eq!(redriven, json!({ "moved": 1, "skipped": 0 }));
    let deleted = server.run("queue delete-message failed a --id c --header tenant=acme --json");
    deleted.assert_failure(4, &[r#"matches the filter: "c""#]);
    assert_eq!(
        deleted.stdout.iter().filter(|byte| !byte.is_ascii_whitespace()).copied().collect::<Vec<_>>(),
        br#"{"deleted":1,"missing_ids":["c"]}"#
    );
    assert_eq!(server.run_ok("queue delete-message failed --contains absent"), "deleted 0 messages\n");
    assert_eq!(server.run_ok("consume jobs -n 1") + &server.run_ok("consume failed -n 1"), "to-b\nto-c\n");
}

#[test]
fn empty_or_mistyped_filter_is_a_usage_error() {
    let server = start_server_with_dead_letters();
    server.run("queue delete-message failed").assert_failure(2, &["--contains", "purge"]);
    for command in ["delete-message", "redrive"] {
        for flag in
            ["--contains=", "--id=", "--header=tenant", "--header==a", "--header=a:=[]", "--state=unacked"]
        {
            assert_eq!(
                server.run(&format!("queue {command} failed {flag}")).code,
                Some(2),
                "{command} {flag}"
            );
        }
    }
    assert_eq!(server.count_messages("failed"), (3, 0));
}
