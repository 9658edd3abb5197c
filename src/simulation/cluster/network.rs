//! A network in memory that behaves as TCP does: a link that drops packets delays frames, and never reorders them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::cluster::{Closer, Network, PeerConnection};
use crate::model::{Error, Result};

/// The step of simulated time, which equals Raft's.
pub const TICK: Duration = Duration::from_millis(20);
const CONNECT_TIMEOUT_TICKS: u64 = 100;

pub type NodeIndex = usize;
/// A sender and a receiver.
pub type Link = (NodeIndex, NodeIndex);
/// Takes an incoming connection. It must not block.
pub type Listener = Arc<dyn Fn(Box<dyn PeerConnection>) + Send + Sync>;
type SocketId = u64;

pub fn get_address(node: NodeIndex) -> String {
    format!("node{node}:8087")
}

#[derive(Clone, Default, PartialEq)]
pub struct LinkFaults {
    pub dropped: BTreeSet<Link>,
    pub delay_ticks: BTreeMap<Link, u64>,
}

#[derive(Clone, Default)]
pub struct SimulatedNetwork(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Wakes the calls that are connecting.
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tick: u64,
    faults: LinkFaults,
    hosts: BTreeMap<NodeIndex, Host>,
    /// The two ends of a connection have ids that differ in the lowest bit.
    sockets: BTreeMap<SocketId, Socket>,
    next_id: u64,
    frame_count: u64,
}

#[derive(Default)]
struct Host {
    process_id: Option<u64>,
    listener: Option<Listener>,
    is_powered_off: bool,
}

struct Socket {
    /// From the peer to this socket's node.
    link: Link,
    /// Each frame with the tick at which it arrives. `None` is the end of the stream.
    incoming: VecDeque<(u64, Option<Bytes>)>,
    /// While a call waits for a frame, the tick at which it times out.
    receive_deadline: Option<u64>,
    readable: Arc<Condvar>,
}

/// One process's access to the network.
#[derive(Clone)]
pub struct NetworkInterface {
    network: SimulatedNetwork,
    node: NodeIndex,
    process_id: u64,
}

struct Connection {
    network: SimulatedNetwork,
    id: SocketId,
}

impl SimulatedNetwork {
    /// Connects a new process on `node`, whose previous one must be detached.
    pub fn attach_process(&self, node: NodeIndex) -> NetworkInterface {
        let process_id = self.update(|state| {
            let process_id = state.allocate_ids();
            state.hosts.insert(node, Host { process_id: Some(process_id), ..Host::default() });
            process_id
        });
        NetworkInterface { network: self.clone(), node, process_id }
    }

    /// Closes the connections of the process on `node`. After a power cut, its peers are not notified.
    pub fn detach_process(&self, node: NodeIndex, is_powered_off: bool) {
        let _previous_host = self.update(|state| {
            state.close_matching(|(_, receiver)| receiver == node, !is_powered_off);
            state.hosts.insert(node, Host { is_powered_off, ..Host::default() })
        });
    }

    /// Closes the connections of `node`, as a firewall might.
    pub fn reset_connections(&self, node: NodeIndex) {
        self.update(|state| state.close_matching(|(_, receiver)| receiver == node, true));
    }

    /// Advances the time by one tick, with `faults` from now on.
    pub fn advance(&self, faults: LinkFaults) {
        self.update(|state| {
            state.tick += 1;
            state.faults = faults;
        });
    }

    /// Returns the number of frames that were sent, or `None` while a thread has yet to wake up for one.
    pub fn count_frames_if_idle(&self) -> Option<u64> {
        let state = self.0.state.lock();
        (!state.sockets.values().any(|socket| state.must_wake(socket))).then_some(state.frame_count)
    }

    fn update<T>(&self, update: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = update(&mut state);
        for socket in state.sockets.values().filter(|socket| state.must_wake(socket)) {
            socket.readable.notify_one();
        }
        self.0.changed.notify_all();
        result
    }
}

impl State {
    /// Returns the even one of two unused ids.
    fn allocate_ids(&mut self) -> u64 {
        self.next_id += 2;
        self.next_id
    }

    fn is_readable(&self, socket: &Socket) -> bool {
        socket.incoming.front().is_some_and(|(arrival_tick, _)| *arrival_tick <= self.tick)
            && !self.faults.dropped.contains(&socket.link)
    }

    fn must_wake(&self, socket: &Socket) -> bool {
        socket.receive_deadline.is_some_and(|deadline| deadline <= self.tick || self.is_readable(socket))
    }

    /// Returns `false` if the socket `id` is closed.
    fn push_frame(&mut self, id: SocketId, frame: Option<Bytes>) -> bool {
        let Some(socket) = self.sockets.get_mut(&id) else { return false };
        let delay_ticks = self.faults.delay_ticks.get(&socket.link).copied().unwrap_or(0);
        socket.incoming.push_back((self.tick + delay_ticks, frame));
        socket.readable.notify_one();
        self.frame_count += 1;
        true
    }

    fn close_socket(&mut self, id: SocketId, notifies_peer: bool) {
        if let Some(socket) = self.sockets.remove(&id) {
            socket.readable.notify_one();
            if notifies_peer {
                self.push_frame(id ^ 1, None);
            }
        }
    }

    fn close_matching(&mut self, predicate: impl Fn(Link) -> bool, notifies_peer: bool) {
        let matching = self.sockets.iter().filter(|(_, socket)| predicate(socket.link));
        for id in Vec::from_iter(matching.map(|(id, _)| *id)) {
            self.close_socket(id, notifies_peer);
        }
    }

    /// Whether `peer` would answer a packet from `node`, if only with a reset.
    fn is_reachable(&self, node: NodeIndex, peer: NodeIndex) -> bool {
        [(node, peer), (peer, node)].iter().all(|link| !self.faults.dropped.contains(link))
            && self.hosts.get(&peer).is_some_and(|host| !host.is_powered_off)
    }
}

impl NetworkInterface {
    /// Has no effect once the process is detached.
    pub fn listen(&self, listener: Listener) {
        let mut state = self.network.0.state.lock();
        if let Some(host) =
            state.hosts.get_mut(&self.node).filter(|host| host.process_id == Some(self.process_id))
        {
            host.listener = Some(listener);
        }
    }
}

impl Network for NetworkInterface {
    fn connect(&self, address: &str) -> Result<Box<dyn PeerConnection>> {
        let Shared { state, changed } = &*self.network.0;
        let mut state = state.lock();
        let peer = state.hosts.keys().copied().find(|node| get_address(*node) == address);
        let peer = peer.ok_or_else(|| Error::Io(format!("{address} is unknown")))?;
        let deadline = state.tick + CONNECT_TIMEOUT_TICKS;
        loop {
            if state.hosts[&self.node].process_id != Some(self.process_id) {
                return Err(create_closed_error());
            } else if state.is_reachable(self.node, peer) {
                break;
            } else if state.tick >= deadline {
                return Err(Error::Timeout(format!("connecting to {address}")));
            }
            changed.wait(&mut state);
        }
        let listener = state.hosts[&peer].listener.clone();
        let listener = listener.ok_or_else(|| Error::Io(format!("{address} refuses the connection")))?;
        let id = state.allocate_ids();
        for (id, link) in [(id, (peer, self.node)), (id ^ 1, (self.node, peer))] {
            let socket =
                Socket { link, incoming: VecDeque::new(), receive_deadline: None, readable: Arc::default() };
            state.sockets.insert(id, socket);
        }
        drop(state);
        listener(Box::new(Connection { network: self.network.clone(), id: id ^ 1 }));
        Ok(Box::new(Connection { network: self.network.clone(), id }))
    }
}

impl PeerConnection for Connection {
    fn send_frame(&mut self, frame: Bytes) -> Result<()> {
        let mut state = self.network.0.state.lock();
        let (peer, node) = state.sockets.get(&self.id).ok_or_else(create_closed_error)?.link;
        if !state.push_frame(self.id ^ 1, Some(frame)) && state.is_reachable(node, peer) {
            // The frame is lost, and the peer's reset fails the next call.
            state.close_socket(self.id, false);
        }
        Ok(())
    }

    fn receive_frame(&mut self, idle_timeout: Option<Duration>) -> Result<Bytes> {
        let mut state = self.network.0.state.lock();
        let timeout_ticks = idle_timeout.map(|timeout| timeout.as_millis().div_ceil(TICK.as_millis()) as u64);
        let deadline = timeout_ticks.map_or(u64::MAX, |ticks| state.tick + ticks);
        loop {
            let is_readable = state.is_readable(state.sockets.get(&self.id).ok_or_else(create_closed_error)?);
            let has_timed_out = state.tick >= deadline;
            let socket = state.sockets.get_mut(&self.id).ok_or_else(create_closed_error)?;
            socket.receive_deadline = None;
            if is_readable {
                let frame = socket.incoming.pop_front().and_then(|(_, frame)| frame);
                if frame.is_none() {
                    state.close_socket(self.id, false);
                }
                return frame.ok_or_else(create_closed_error);
            } else if has_timed_out {
                return Err(Error::Timeout("receiving a frame".into()));
            }
            socket.receive_deadline = Some(deadline);
            Arc::clone(&socket.readable).wait(&mut state);
        }
    }

    fn create_closer(&self) -> Closer {
        let network = self.network.clone();
        let id = self.id;
        Box::new(move || network.0.state.lock().close_socket(id, true))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.network.0.state.lock().close_socket(self.id, true);
    }
}

fn create_closed_error() -> Error {
    Error::Closed("the connection is closed".into())
}
