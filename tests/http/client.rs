//! A minimal HTTP client that exposes the raw protocol, and functions that start a server for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Server, WAIT_TIMEOUT};

/// Starts a broker, and returns it with a client that logs in as `guest`.
pub fn start_server() -> (Server, Client) {
    start_server_with(&[])
}

pub fn start_server_with(flags: &[&str]) -> (Server, Client) {
    let server = Server::start_with(flags);
    let client = Client::anonymous(server.address("http")).login("guest", "guest");
    (server, client)
}

#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    headers: Vec<(String, String)>,
}

impl Client {
    pub fn anonymous(address: SocketAddr) -> Self {
        Self { address, headers: Vec::new() }.header("Host", &address.to_string())
    }

    pub fn login(&self, user: &str, password: &str) -> Self {
        self.header(
            "Authorization",
            &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
        )
    }

    /// Returns a client that also sends this header, replacing any header named `name`.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(existing, _)| existing != name);
        client.headers.push((name.into(), value.into()));
        client
    }

    /// Adds a user, and returns a client with that user's credentials.
    pub fn add_user(&self, name: &str, tags: &str) -> Self {
        self.put(&format!("/api/users/{name}"), json!({"password": "secret", "tags": tags}))
            .expect_status(201);
        self.login(name, "secret")
    }

    /// Declares a durable queue in `/`.
    pub fn declare_queue(&self, queue: &str, arguments: Value) {
        self.put(&format!("/api/queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}))
            .expect_status(201);
    }

    /// Publishes to `queue` in `/` through the default exchange.
    pub fn publish(&self, queue: &str, payload: &str, properties: Value) {
        let message = json!({"routing_key": queue, "payload": payload, "properties": properties});
        assert_eq!(
            self.post("/api/exchanges/%2F/amq.default/publish", message).expect_json(),
            json!({"routed": true})
        );
    }

    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, b"")
    }

    pub fn delete(&self, path: &str) -> Response {
        self.send("DELETE", path, b"")
    }

    pub fn put(&self, path: &str, body: Value) -> Response {
        self.send("PUT", path, body.to_string().as_bytes())
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send("POST", path, body.to_string().as_bytes())
    }

    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Response {
        let mut connection = self.connect();
        connection
            .write(self.header("Content-Length", &body.len().to_string()).format_request_head(method, path));
        connection.write(body);
        connection.read_response()
    }

    pub fn format_request_head(&self, method: &str, path: &str) -> String {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{method} {path} HTTP/1.1\r\n{headers}\r\n")
    }

    pub fn connect(&self) -> HttpConnection<TcpStream> {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        HttpConnection(BufReader::new(socket))
    }
}

/// One HTTP connection.
pub struct HttpConnection<S>(pub BufReader<S>);

impl<S: Read + Write> HttpConnection<S> {
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn read_response(&mut self) -> Response {
        let mut response = self.read_head();
        let mut body = Vec::new();
        if let Some(length) = response.header("content-length") {
            self.0.by_ref().take(length.parse().unwrap()).read_to_end(&mut body).unwrap();
        } else if response.header("transfer-encoding").is_some() {
            let mut length = u64::MAX;
            while length > 0 {
                length = u64::from_str_radix(&self.read_line(), 16).unwrap();
                self.0.by_ref().take(length).read_to_end(&mut body).unwrap();
                assert_eq!(self.read_line(), "");
            }
        }
        response.text = String::from_utf8(body).unwrap();
        response
    }

    /// Reads the status line and headers of a response, but no body.
    pub fn read_head(&mut self) -> Response {
        let status = self.read_line().split(' ').nth(1).expect("a status line").parse().unwrap();
        let headers = std::iter::from_fn(|| {
            self.read_line().split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        });
        Response { status, headers: headers.collect(), text: String::new() }
    }

    /// Reads until EOF.
    pub fn read_to_end(&mut self) -> String {
        std::io::read_to_string(&mut self.0).unwrap()
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub text: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(existing, _)| existing == name).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn expect_status(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    /// Asserts status 200 and returns the JSON body.
    #[track_caller]
    pub fn expect_json(self) -> Value {
        self.expect_status(200).json()
    }

    /// Asserts `status`, and that the `reason` field contains `cause`.
    #[track_caller]
    pub fn assert_error(self, status: u16, cause: &str) {
        let reason = self.expect_status(status).json()["reason"].take();
        assert!(reason.as_str().unwrap().contains(cause), "{reason} does not mention {cause:?}");
    }
}

/// Returns `field` of each item in `list`.
#[track_caller]
pub fn collect_field(list: &Value, field: &str) -> Value {
    list.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}
