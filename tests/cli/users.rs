//! Resetting a password in a stopped broker's files.

use hutchmq::{Connection, Error};

use crate::support::Server;

fn open_connection(server: &Server, login: &str) -> hutchmq::Result<Connection> {
    Connection::open(&format!("hutch://{login}@{}/", server.address("native")))
}

#[test]
fn reset_password_changes_only_the_password_of_a_stopped_broker() {
    let mut server = Server::with_queue("jobs");
    server.run_ok("publish -q jobs kept");
    server.run_with_input("reset-password guest", "new\n").assert_failure(1, &["running broker"]);
    server.kill();
    server.run_with_input("reset-password nobody", "new\n").assert_failure(4, &["nobody"]);
    server
        .run_with_input("reset-password guest --data-dir missing", "new\n")
        .assert_failure(1, &["not a data directory"]);
    server.run_with_input("reset-password guest", "new\n").expect_success();
    server.restart();

    assert!(matches!(open_connection(&server, "guest:guest"), Err(Error::LoginRefused(_))));
    let connection = open_connection(&server, "guest:new").unwrap();
    assert_eq!(connection.admin().users().unwrap()[0].tags, ["administrator"]);
    assert_eq!(connection.open_channel().unwrap().queue("jobs").unwrap().ready, 1);
}

#[test]
fn reset_password_promotes_or_creates_an_administrator() {
    let mut server = Server::start();
    server.run_with_input("user add ann --tags monitoring", "old\n").expect_success();
    server.stop();
    for name in ["ann", "root"] {
        server.run_with_input(&format!("reset-password {name} --administrator"), "new\n").expect_success();
    }
    server.restart();

    let users = open_connection(&server, "root:new").unwrap().admin().users().unwrap();
    assert_eq!(users[0].tags, ["monitoring", "administrator"]);
    open_connection(&server, "ann:new").unwrap().admin().delete_user("guest").unwrap();
}
