//! A TCP proxy in front of a test server, which injects faults at chosen requests.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

#[derive(Clone, Copy, PartialEq)]
pub enum ProxyAction {
    Forward,
    /// Closes the client's connection first, so that it receives no reply.
    ForwardAndClose,
    DropAndClose,
}

/// Calls `inspect` with each read from a client, and returns the proxy's address. The server's output is buffered
/// without a limit, so the server sees no backpressure.
pub fn start_proxy(
    server_address: SocketAddr,
    inspect: impl Fn(&[u8]) -> ProxyAction + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let inspect = Arc::new(inspect);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(server_address) else { continue };
            let inspect = Arc::clone(&inspect);
            thread::spawn(move || forward_connection(&client, &server, &*inspect));
        }
    });
    address
}

pub fn contains_bytes(bytes: &[u8], pattern: &[u8]) -> bool {
    bytes.windows(pattern.len()).any(|window| window == pattern)
}

fn forward_connection(
    mut client: &TcpStream,
    mut server: &TcpStream,
    inspect: &dyn Fn(&[u8]) -> ProxyAction,
) {
    let (sender, receiver) = mpsc::channel::<Vec<u8>>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = [0; 65_536];
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                sender.send(buffer[..length].to_vec()).unwrap();
            }
        });
        scope.spawn(move || {
            for chunk in receiver {
                let _ = client.write_all(&chunk);
            }
            let _ = client.shutdown(Shutdown::Both);
        });
        let mut buffer = [0; 65_536];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let action = inspect(&buffer[..length]);
            if action != ProxyAction::Forward {
                let _ = client.shutdown(Shutdown::Both);
            }
            if action != ProxyAction::DropAndClose {
                let _ = server.write_all(&buffer[..length]);
            }
            if action != ProxyAction::Forward {
                break;
            }
        }
        let _ = server.shutdown(Shutdown::Write);
    });
}
