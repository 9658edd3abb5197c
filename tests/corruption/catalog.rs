//! A `meta.db` that is missing, corrupt, outdated or in a newer format.

use std::fs;
use std::path::Path;

use hutchmq::{
    BindingSpec, Connection, Definitions, ExchangeSpec, Password, Permission, QueueSpec, UserSpec,
};

use crate::fixture::{edit_file, list_numbers_except, read_files};
use crate::support::Server;

/// Returns a stopped server with messages 0 to 9 in its first queue, and the user `ann`.
fn create_stopped_server() -> Server {
    let mut server = Server::start();
    server.publish_numbers("jobs", 0..10);
    server.run_with_input("user add ann", "secret").expect_success();
    server.stop_cleanly();
    server
}

fn remove_catalog(server: &Server) {
    for name in ["meta.db", "meta.db-wal"] {
        server.resolve_path(name).exists().then(|| fs::remove_file(server.resolve_path(name)).unwrap());
    }
}

#[test]
fn missing_or_corrupt_catalog_prevents_startup_until_repair_recovers_the_queues() {
    let corruptions: [fn(&Path); 5] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit_file(path, Vec::clear),
        |path| edit_file(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| edit_file(path, |bytes| bytes[..100].fill(b'x')),
        |path| edit_file(path, |bytes| bytes[4096..].fill(0)),
    ];
    for corrupt in corruptions {
        let mut server = create_stopped_server();
        corrupt(&server.resolve_path("meta.db"));
        let original = fs::read(server.resolve_path("meta.db")).ok().filter(|bytes| !bytes.is_empty());

        server.assert_startup_fails(&["meta.db is", "--repair"]);
        let repaired = server.repair(&["meta.db is", "users", "are lost"]);
        assert!(
            repaired.contains("\"recovered-1\"") && repaired.contains("only user is guest"),
            "{repaired}"
        );
        if let Some(original) = &original {
            server.assert_quarantined(original);
        }
        assert!(!server.run_ok("user list").contains("ann"));

        server.publish_numbers("new", 50..60);
        server.restart();
        assert_eq!(server.drain_queue("recovered-1"), list_numbers_except(0..10, &[]));
        assert_eq!(server.drain_queue("new"), list_numbers_except(50..60, &[]));
    }
}

#[test]
fn repair_recovers_from_the_journal_alone() {
    let mut server = Server::start();
    server.publish_numbers("jobs", 0..10);
    server.publish_numbers("empty", 10..11);
    server.drain_queue("empty");
    server.ack_where("jobs", |number| number == 4);
    server.kill();
    remove_catalog(&server);
    fs::remove_file(server.resolve_path("journal/manifest")).unwrap();

    server.assert_startup_fails(&["meta.db is missing"]);
    server.repair(&["meta.db is missing", "manifest is damaged"]);
    assert_eq!(server.open_channel().queues().unwrap().len(), 1);
    assert_eq!(server.drain_queue("recovered-1"), list_numbers_except(0..10, &[4]));
}

#[test]
fn repair_recovers_queues_missing_from_an_older_catalog() {
    let mut server = create_stopped_server();
    server.restart();
    server.publish_numbers("recovered-3", 20..21);
    server.stop_cleanly();
    let older = fs::read(server.resolve_path("meta.db")).unwrap();
    server.restart();
    server.publish_numbers("later", 30..40);
    server.stop_cleanly();
    fs::write(server.resolve_path("meta.db"), older).unwrap();

    server.assert_startup_fails(&["meta.db is damaged", "but the manifest needs"]);
    server.repair(&["since that copy are lost", "queue 3 is not in meta.db"]);
    assert!(server.run_ok("user list").contains("ann"));
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..10, &[]));
    assert_eq!(server.drain_queue("recovered-3"), [20]);
    assert_eq!(server.drain_queue("recovered-3+"), list_numbers_except(30..40, &[]));
}

/// Returns a killed server whose declarations are only in its journal, each in a separate commit. Its queue
/// `billing` has messages 0 to 4.
fn create_server_with_journalled_declarations() -> Server {
    let mut server = Server::start();
    server.stop_cleanly();
    let initial_catalog = fs::read(server.resolve_path("meta.db")).unwrap();
    server.restart();
    let declarations: [fn(&mut Definitions); 7] = [
        |definitions| definitions.vhosts.push("staging".into()),
        |definitions| definitions.users.push(UserSpec::new("operator").password(Password::Disabled)),
        |definitions| definitions.permissions.push(Permission::all("operator", "staging")),
        |definitions| definitions.exchanges.push(("/".into(), ExchangeSpec::topic("orders"))),
        |definitions| definitions.queues.push(("/".into(), QueueSpec::new("billing"))),
        |definitions| definitions.queues.push(("staging".into(), QueueSpec::new("audit"))),
        |definitions| definitions.bindings.push(("/".into(), BindingSpec::queue("billing", "orders"))),
    ];
    let connection = Connection::open(&server.url()).unwrap();
    for declare in declarations {
        let mut definitions = Definitions::default();
        declare(&mut definitions);
        connection.admin().import_definitions(definitions).unwrap();
    }
    server.publish_numbers("billing", 0..5);
    server.kill();
    remove_catalog(&server);
    fs::write(server.resolve_path("meta.db"), initial_catalog).unwrap();
    server
}

#[test]
fn repair_across_a_lost_declaration_keeps_the_later_ones_that_do_not_need_it() {
    for lost_name in ["staging", "operator", "orders", "billing"] {
        let mut server = create_server_with_journalled_declarations();
        let find_name =
            |bytes: &[u8]| bytes.windows(lost_name.len()).position(|name| name == lost_name.as_bytes());
        let mut files = read_files(&server.resolve_path("journal")).into_iter();
        let (path, offset) = files.find_map(|(path, bytes)| Some((path, find_name(&bytes)?))).unwrap();
        edit_file(&path, |bytes| bytes[offset] ^= 1);

        server.assert_startup_fails(&[".wal is damaged"]);
        server.repair(&["1 commit long", "declarations"]);
        let definitions = Connection::open(&server.url()).unwrap().admin().export_definitions().unwrap();
        assert_eq!(definitions.vhosts, ["/", "staging"], "{lost_name}");
        assert_eq!(definitions.queues.len(), 2, "{lost_name}");
        let has_permission = definitions.permissions.iter().any(|permission| permission.user == "operator");
        assert_eq!(has_permission, lost_name != "operator", "{lost_name}");
        assert_eq!(definitions.bindings.is_empty(), matches!(lost_name, "orders" | "billing"), "{lost_name}");
        let queue = if lost_name == "billing" { "recovered-1" } else { "billing" };
        assert_eq!(server.drain_queue(queue), list_numbers_except(0..5, &[]));
    }
}

#[test]
fn password_reset_keeps_the_declarations_that_only_the_journal_has() {
    let mut server = create_server_with_journalled_declarations();
    server.run_with_input("reset-password operator", "secret").expect_success();
    server.restart();
    let url = format!("hutch://operator:secret@{}/staging", server.address("native"));
    Connection::open(&url).unwrap().open_channel().unwrap().queue("audit").unwrap();
    assert_eq!(server.drain_queue("billing"), list_numbers_except(0..5, &[]));
}

#[test]
fn unlisted_files_are_ignored_at_startup_and_recovered_by_repair() {
    let mut server = create_stopped_server();
    fs::create_dir(server.resolve_path("queues/77")).unwrap();
    fs::copy(server.locate_message("queues", 0).0, server.resolve_path("queues/77/00000001.mqd")).unwrap();
    server.restart();
    server.stop_cleanly();
    server.repair(&["queue 77 is not in meta.db"]);
    assert_eq!(server.drain_queue("recovered-77"), list_numbers_except(0..10, &[]));
}

#[test]
fn catalog_of_another_data_directory_is_rejected() {
    let mut server = create_stopped_server();
    let other = create_stopped_server();
    fs::copy(other.resolve_path("meta.db"), server.resolve_path("meta.db")).unwrap();
    server.assert_startup_fails(&["another data directory"]);
    server.repair(&["another data directory"]);
    assert_eq!(server.drain_queue("recovered-1"), list_numbers_except(0..10, &[]));
}

#[test]
fn newer_format_is_rejected_by_every_command_without_modifying_files() {
    let server = create_stopped_server();
    // The offset of `user_version` in the SQLite header.
    edit_file(&server.resolve_path("meta.db"), |bytes| bytes[60..64].copy_from_slice(&999_u32.to_be_bytes()));
    server.flip_bit("queues", 3);
    server.assert_startup_fails(&["format 999", "newer"]);
    for line in ["inspect", "check", "check --repair"] {
        server.assert_unmodified_by(|| server.run(line)).assert_failure(1, &["format 999", "newer"]);
    }
}

#[test]
fn valid_directory_is_not_modified_and_a_locked_one_is_rejected() {
    for stop in [Server::stop_cleanly, Server::kill] {
        let mut server = Server::start();
        server.publish_numbers("jobs", 0..10);
        server.run("check --repair").assert_failure(1, &["running broker"]);
        stop(&mut server);
        for line in ["inspect", "inspect jobs", "check", "check --repair"] {
            server.assert_unmodified_by(|| server.run_ok(line));
        }
        server.run("check --repair --data-dir .").assert_failure(1, &["not a data directory"]);
    }
}
