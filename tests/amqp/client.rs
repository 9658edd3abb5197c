//! A frame-level AMQP client. It uses the amq-protocol crate, so it is independent of the broker's codec.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
pub use amq_protocol::protocol::{
    AMQPClass, BasicProperties, basic, channel, confirm, connection, queue, tx,
};
use amq_protocol::types::{AMQPValue, FieldTable};

use crate::support::{Server, WAIT_TIMEOUT, wait_until};

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
pub const FRAME_MAX: usize = 128 * 1024;

/// `method!(Basic basic::Ack { delivery_tag: 1 })` builds a method; omitted fields have default values.
macro_rules! method {
    ($class:ident $module:ident::$name:ident $({ $($field:ident: $value:expr),* })?) => {{
        #[allow(unused_mut, clippy::default_constructed_unit_structs)]
        let mut method = $module::$name::default();
        $($(method.$field = $value;)*)?
        AMQPClass::$class($module::AMQPMethod::$name(method))
    }};
}

/// `receive!(client, Basic basic::Ack)` asserts the type of the next method and returns its fields.
macro_rules! receive {
    ($client:expr, $class:ident $module:ident::$name:ident) => {
        match $client.read_method() {
            AMQPClass::$class($module::AMQPMethod::$name(method)) => method,
            other => panic!("expected {}, got {other:?}", stringify!($name)),
        }
    };
}
pub(crate) use {method, receive};

pub fn encode_frame(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

/// Encodes `method` as a frame on channel 1.
pub fn encode_method(method: AMQPClass) -> Vec<u8> {
    encode_frame(&AMQPFrame::Method(1, method))
}

pub fn encode_raw_frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

pub fn encode_header_frame(channel: u16, body_size: u64, properties: BasicProperties) -> Vec<u8> {
    encode_frame(&AMQPFrame::Header(channel, AMQPContentHeader { class_id: 60, body_size, properties }))
}

pub fn encode_publish_frame(channel: u16, queue: &str) -> Vec<u8> {
    encode_frame(&AMQPFrame::Method(channel, method!(Basic basic::Publish { routing_key: queue.into() })))
}

/// Encodes all frames of a persistent message for `queue`, on channel 1.
pub fn encode_message(queue: &str, body: &[u8]) -> Vec<u8> {
    let header = encode_header_frame(1, body.len() as u64, BasicProperties::default().with_delivery_mode(2));
    let bodies = body.chunks(FRAME_MAX - 8).map(|chunk| encode_raw_frame(3, 1, chunk));
    [encode_publish_frame(1, queue), header].into_iter().chain(bodies).collect::<Vec<_>>().concat()
}

pub fn connect_socket(server: &Server, endpoint: &str) -> TcpStream {
    let socket = TcpStream::connect(server.address(endpoint)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    socket.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
    socket
}

pub struct Client<S = TcpStream>(pub BufReader<S>);

impl Client {
    /// Opens a TCP connection and sends nothing.
    pub fn connect(server: &Server) -> Self {
        Self(BufReader::new(connect_socket(server, "amqp")))
    }

    /// Connects, logs in and opens channel 1.
    pub fn open(server: &Server) -> Self {
        Self::connect(server).log_in(FRAME_MAX, 0)
    }

    /// Like [`Self::open`], and declares the durable queue `name`.
    pub fn with_queue(server: &Server, name: &str) -> Self {
        let mut client = Self::open(server);
        client.declare_queue(name);
        client
    }

    /// Clones the socket, for writing from another thread.
    pub fn clone_socket(&self) -> TcpStream {
        self.0.get_ref().try_clone().unwrap()
    }
}

impl<S: Read + Write> Client<S> {
    pub fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    /// Sends a connection method on channel 0, and any other method on channel 1.
    pub fn send(&mut self, method: AMQPClass) {
        let channel = u16::from(!matches!(method, AMQPClass::Connection(_)));
        self.write(&encode_frame(&AMQPFrame::Method(channel, method)));
    }

    /// Reads the bytes of the next frame. Returns `None` at EOF or after a connection reset.
    pub fn read_raw_frame(&mut self) -> Option<Vec<u8>> {
        let mut frame = vec![0; 7];
        match self.0.read_exact(&mut frame) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return None;
            }
            result => result.unwrap(),
        }
        frame.resize(u32::from_be_bytes(frame[3..].try_into().unwrap()) as usize + 8, 0);
        self.0.read_exact(&mut frame[7..]).unwrap();
        Some(frame)
    }

    pub fn read_frame(&mut self) -> Option<AMQPFrame> {
        self.read_raw_frame().map(|frame| parse_frame(&frame[..]).unwrap().1)
    }

    /// Reads the next method, skipping heartbeats.
    #[track_caller]
    pub fn read_method(&mut self) -> AMQPClass {
        loop {
            match self.read_frame() {
                Some(AMQPFrame::Heartbeat) => {}
                Some(AMQPFrame::Method(_, method)) => return method,
                other => panic!("expected a method, got {other:?}"),
            }
        }
    }

    /// Reads the content header and the body frames that follow a method.
    pub fn read_content(&mut self) -> (BasicProperties, Vec<Vec<u8>>) {
        let Some(AMQPFrame::Header(_, header)) = self.read_frame() else {
            panic!("expected a content header")
        };
        let mut chunks = Vec::new();
        let mut remaining_bytes = header.body_size as usize;
        while remaining_bytes > 0 {
            let frame = self.read_raw_frame().expect("a body frame");
            remaining_bytes -= frame.len() - 8;
            chunks.push(frame[7..frame.len() - 1].to_vec());
        }
        (header.properties, chunks)
    }

    pub fn read_body(&mut self) -> Vec<u8> {
        self.read_content().1.concat()
    }

    /// Sends the protocol header, and responds to `connection.start`.
    pub fn authenticate(&mut self, mechanism: &str, response: &[u8]) {
        self.authenticate_with_properties(mechanism, response, FieldTable::default());
    }

    fn authenticate_with_properties(&mut self, mechanism: &str, response: &[u8], mut properties: FieldTable) {
        self.write(PROTOCOL_HEADER);
        receive!(self, Connection connection::Start);
        let mut capabilities = FieldTable::default();
        for name in ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"] {
            capabilities.insert(name.into(), AMQPValue::Boolean(true));
        }
        properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
        self.send(method!(Connection connection::StartOk {
            client_properties: properties, mechanism: mechanism.into(), response: response.into()
        }));
    }

    pub fn log_in(self, frame_max: usize, heartbeat: u16) -> Self {
        self.log_in_with_properties(frame_max, heartbeat, FieldTable::default())
    }

    pub fn log_in_with_properties(
        mut self,
        frame_max: usize,
        heartbeat: u16,
        properties: FieldTable,
    ) -> Self {
        self.authenticate_with_properties("PLAIN", b"\0guest\0guest", properties);
        let channel_max = receive!(self, Connection connection::Tune).channel_max;
        self.send(method!(Connection connection::TuneOk {
            channel_max: channel_max, frame_max: frame_max as u32, heartbeat: heartbeat
        }));
        self.send(method!(Connection connection::Open { virtual_host: "/".into() }));
        receive!(self, Connection connection::OpenOk);
        self.open_channel(1);
        self
    }

    pub fn open_channel(&mut self, number: u16) {
        self.write(&encode_frame(&AMQPFrame::Method(number, method!(Channel channel::Open))));
        receive!(self, Channel channel::OpenOk);
    }

    /// Declares a durable queue, and returns its message and consumer counts.
    pub fn declare_queue(&mut self, name: &str) -> queue::DeclareOk {
        self.send(method!(Queue queue::Declare { queue: name.into(), durable: true }));
        receive!(self, Queue queue::DeclareOk)
    }

    #[track_caller]
    pub fn wait_for_depth(&mut self, queue: &str, depth: u32) {
        wait_until("the queue's depth", || self.declare_queue(queue).message_count == depth);
    }

    pub fn publish(&mut self, queue: &str, body: &[u8]) {
        self.write(&encode_message(queue, body));
    }

    pub fn consume(&mut self, queue: &str, no_ack: bool) {
        self.send(method!(Basic basic::Consume { queue: queue.into(), no_ack: no_ack }));
        receive!(self, Basic basic::ConsumeOk);
    }

    pub fn read_delivery(&mut self) -> (basic::Deliver, Vec<u8>) {
        (receive!(self, Basic basic::Deliver), self.read_body())
    }

    pub fn get(&mut self, queue: &str, no_ack: bool) -> (basic::GetOk, Vec<u8>) {
        self.send(method!(Basic basic::Get { queue: queue.into(), no_ack: no_ack }));
        (receive!(self, Basic basic::GetOk), self.read_body())
    }

    pub fn close(mut self) {
        self.send(method!(Connection connection::Close { reply_code: 200 }));
        loop {
            use connection::AMQPMethod::{Blocked, CloseOk, Unblocked};
            match self.read_method() {
                AMQPClass::Connection(CloseOk(_)) => return,
                // A slow disk blocks publishers at any time.
                AMQPClass::Connection(Blocked(_) | Unblocked(_)) => {}
                other => panic!("expected CloseOk, got {other:?}"),
            }
        }
    }
}
