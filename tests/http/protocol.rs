//! The HTTP layer: framing, size limits, timeouts, TLS and the console's static files.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::client::{Client, HttpConnection, start_server, start_server_with};
use crate::support::wait_for;

#[test]
fn pipelined_requests_are_answered_in_order_on_one_connection() {
    let (_server, guest) = start_server();
    let mut connection = guest.connect();
    let requests = [("GET", "/api/whoami"), ("HEAD", "/api/vhosts"), ("HEAD", "/"), ("GET", "/api/vhosts")];
    connection.write(requests.map(|(method, path)| guest.format_request_head(method, path)).concat());
    assert_eq!(connection.read_response().expect_json()["name"], "guest");
    connection.read_head().expect_status(200);
    connection.read_head().expect_status(200);
    assert_eq!(connection.read_response().expect_json()[0]["name"], "/");
}

#[test]
fn chunked_body_is_read_after_100_continue() {
    let (_server, guest) = start_server();
    let mut connection = guest.connect();
    let client = guest.header("Transfer-Encoding", "chunked").header("Expect", "100-continue");
    connection.write(client.format_request_head("PUT", "/api/queues/%2F/jobs"));
    connection.read_head().expect_status(100);
    connection.write("b\r\n{\"durable\":\r\n5\r\ntrue}\r\n0\r\n\r\n");
    connection.read_response().expect_status(201);
    assert_eq!(guest.get("/api/queues/%2F/jobs").expect_json()["durable"], true);
}

#[test]
fn http_1_0_gets_a_list_without_chunks() {
    let (_server, guest) = start_server();
    let mut connection = guest.connect();
    connection
        .write(guest.format_request_head("GET", "/api/vhosts?columns=name").replace("HTTP/1.1", "HTTP/1.0"));
    connection.read_head().expect_status(200);
    assert_eq!(connection.read_to_end(), r#"[{"name":"/"}]"#);
}

#[test]
fn unread_body_is_not_parsed_as_a_request() {
    let (_server, guest) = start_server();
    let hidden = guest.format_request_head("PUT", "/api/vhosts/hidden");
    let mut connection = guest.connect();
    connection.write(
        guest.header("Content-Length", &hidden.len().to_string()).format_request_head("GET", "/healthz")
            + &hidden,
    );
    assert_eq!(connection.read_response().expect_status(200).header("connection"), Some("close"));
    assert_eq!(connection.read_to_end(), "");
    guest.get("/api/vhosts/hidden").expect_status(404);
}

#[test]
fn malformed_request_gets_400_and_closes_only_its_connection() {
    let (_server, guest) = start_server();
    let chunked = guest.header("Transfer-Encoding", "chunked");
    for request in [
        "AMQP\0\0\x09\x01".to_owned(),
        "GET / HTTP/1.1\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nHost: localhost\r\nHost: other\r\n\r\n".into(),
        guest.header("Content-Length", "-1").format_request_head("PUT", "/api/vhosts/a"),
        chunked.header("Content-Length", "2").format_request_head("PUT", "/api/vhosts/a"),
        chunked.format_request_head("PUT", "/api/vhosts/a") + "zz\r\n",
        chunked.format_request_head("PUT", "/api/vhosts/a") + &"1".repeat(40_000),
    ] {
        let mut connection = guest.connect();
        connection.write(request);
        connection.read_response().expect_status(400);
        assert_eq!(connection.read_to_end(), "");
    }
    guest.get("/api/vhosts/a").expect_status(404);
}

#[test]
fn invalid_json_and_paths_get_a_descriptive_error() {
    let (_server, guest) = start_server();
    let put = |body: &[u8]| guest.send("PUT", "/api/queues/%2F/jobs", body);
    put(b"{\"durable\": tru").assert_error(400, "line 1 column");
    put(b"[1]").assert_error(400, "object");
    put(b"{\"durable\": \"maybe\"}").assert_error(400, "durable");
    put("[".repeat(50_000).as_bytes()).assert_error(400, "recursion");
    guest.get("/api/queues/%2F/%FF").assert_error(400, "UTF-8");
    guest.get("/api/missing").assert_error(404, "no such endpoint");
    assert_eq!(guest.delete("/api/overview").expect_status(405).header("allow"), Some("GET"));
}

#[test]
fn oversized_requests_are_rejected_with_their_limit() {
    let (_server, guest) = start_server();
    guest.header("Cookie", &"c".repeat(40_000)).get("/healthz").assert_error(431, "32768");

    let mut connection = guest.connect();
    connection.write(
        guest.header("Content-Length", "999999999999").format_request_head("POST", "/api/definitions"),
    );
    connection.read_response().assert_error(413, "67108864");

    let mut connection = guest.connect();
    connection.write(
        guest.header("Transfer-Encoding", "chunked").format_request_head("PUT", "/api/queues/%2F/jobs"),
    );
    connection.write(format!("ffffffffff\r\n{}", " ".repeat(1024 * 1024 + 1)));
    connection.read_response().assert_error(413, "1048576");

    let values = json!({"arguments": {"many": vec![0; 200_000]}});
    guest.put("/api/queues/%2F/jobs", values).assert_error(413, "JSON values");
}

#[test]
fn slow_and_silent_peers_time_out_while_others_are_served() {
    let (_server, guest) = start_server();
    let mut silent = guest.connect();
    let mut slow_head = guest.connect();
    let mut slow_body = guest.connect();
    slow_head.write("GET / HTTP/1.1\r\nCookie: ");
    slow_body.write(guest.header("Content-Length", "10000").format_request_head("PUT", "/api/vhosts/late"));
    thread::scope(|scope| {
        for connection in [&slow_head, &slow_body] {
            let mut socket = connection.0.get_ref().try_clone().unwrap();
            scope.spawn(move || {
                while socket.write_all(b" ").is_ok() {
                    thread::sleep(Duration::from_millis(100));
                }
            });
        }
        guest.get("/api/overview").expect_json();
        slow_head.read_response().assert_error(408, "slowly");
        slow_body.read_response().assert_error(408, "slowly");
        assert_eq!(silent.read_to_end(), "");
    });
}

#[test]
fn connection_over_the_limit_gets_503() {
    let (_server, guest) = start_server();
    let mut open_connections = Vec::new();
    let rejection = wait_for("a rejected connection", || {
        let mut connection = guest.connect();
        connection.write(guest.format_request_head("GET", "/healthz"));
        let response = connection.read_response();
        open_connections.push(connection);
        (response.status != 200).then_some(response)
    });
    rejection.assert_error(503, "too many connections");
    assert_eq!(open_connections.len(), 128 + 1);
}

#[test]
fn console_needs_no_login_and_its_csp_blocks_other_origins() {
    let (server, _) = start_server();
    let browser = Client::anonymous(server.address("http"));
    let page = browser.get("/").expect_status(200);
    assert!(page.header("content-type").unwrap().starts_with("text/html"));
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert_eq!(page.header("x-content-type-options"), Some("nosniff"));
    browser.header("If-None-Match", page.header("etag").unwrap()).get("/").expect_status(304);
    browser.get("/../data/meta.db").expect_status(404);
}

#[test]
fn api_is_served_over_tls() {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| dir.path().join(name).display().to_string());
    fs::write(&cert, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let (server, guest) =
        start_server_with(&["--http-tls-listen", "127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key]);

    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
    let session = rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect(server.address("http-tls")).unwrap();
    let mut connection = HttpConnection(BufReader::new(rustls::StreamOwned::new(session, socket)));
    connection.write(
        guest.format_request_head("GET", "/api/whoami")
            + &guest.format_request_head("GET", "/api/health/checks/protocol-listener/https"),
    );
    assert_eq!(connection.read_response().expect_json()["name"], "guest");
    assert_eq!(connection.read_response().expect_json()["status"], "ok");
}
