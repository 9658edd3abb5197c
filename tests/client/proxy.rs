//! A loopback TCP proxy that injects network faults.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub struct Proxy {
    address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    is_paused: bool,
    is_rejecting: bool,
    is_stopped: bool,
    accept_delay: Duration,
}

impl Proxy {
    pub fn start(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.0.lock();
                let accept_delay = state.accept_delay;
                if state.is_stopped {
                    return;
                }
                if !state.is_rejecting {
                    let server = TcpStream::connect(broker).unwrap();
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        let from = from.try_clone().unwrap();
                        let to = to.try_clone().unwrap();
                        let shared = shared.clone();
                        thread::spawn(move || {
                            thread::sleep(accept_delay);
                            forward_bytes(from, to, &shared);
                        });
                    }
                    state.sockets.extend([client, server]);
                }
            }
        });
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes each new connection wait for `delay` before its first bytes are forwarded.
    pub fn set_accept_delay(&self, delay: Duration) {
        self.shared.0.lock().accept_delay = delay;
    }

    pub fn url(&self) -> String {
        format!("hutch://{}/", self.address)
    }

    /// Stops forwarding in both directions, without closing the sockets.
    pub fn set_paused(&self, is_paused: bool) {
        self.shared.0.lock().is_paused = is_paused;
        self.shared.1.notify_all();
    }

    /// Makes the proxy close new connections immediately.
    pub fn set_rejecting(&self, is_rejecting: bool) {
        self.shared.0.lock().is_rejecting = is_rejecting;
    }

    /// Closes the open connections, and discards the data that a pause has buffered.
    pub fn disconnect_all(&self) {
        for socket in self.shared.0.lock().sockets.drain(..) {
            drop(socket.shutdown(Shutdown::Both));
        }
        self.set_paused(false);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.0.lock().is_stopped = true;
        self.disconnect_all();
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn forward_bytes(mut from: TcpStream, mut to: TcpStream, (state, resumed): &(Mutex<State>, Condvar)) {
    let mut buffer = vec![0; 64 * 1024];
    let _ = to.set_nodelay(true);
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        resumed.wait_while(&mut state.lock(), |state| state.is_paused);
        if count == 0 || to.write_all(&buffer[..count]).is_err() {
            let _ = to.shutdown(Shutdown::Write);
            return;
        }
    }
}
