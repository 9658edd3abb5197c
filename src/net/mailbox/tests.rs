//! The mailbox's ordering and capacity guarantees. Sockets are tested through the front ends.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::{Handler, Mailbox, Step};
use crate::memory::MemoryBudget;
use crate::threads::{Pending, ThreadGroup, ThreadPool};

enum Request {
    Plain(u32),
    Ack(u32),
    /// Is deferred while its channel is empty.
    Deferred(u32, Receiver<()>),
    /// Blocks until it receives from its channel.
    Blocking(u32, Receiver<()>),
}

/// Sends the ID of each request that it handles.
struct RecordingHandler(Sender<u32>);

impl RecordingHandler {
    fn record_id(&self, id: u32) -> Step<Self> {
        self.0.send(id).unwrap();
        Step::Done
    }
}

impl Handler for RecordingHandler {
    type Request = Request;

    fn handle(&mut self, request: Request) -> Step<Self> {
        match request {
            Request::Deferred(_, ref receiver) if receiver.is_empty() => Step::Defer(request),
            Request::Plain(id) | Request::Ack(id) | Request::Deferred(id, _) => self.record_id(id),
            Request::Blocking(id, receiver) => {
                let pending = Pending::blocking(move || Ok(receiver.recv()));
                Step::after(self, pending, move |handler, _| handler.record_id(id))
            }
        }
    }

    fn can_bypass_deferred(&self, request: &Request) -> bool {
        matches!(request, Request::Ack(_))
    }

    fn flush(&mut self) {}

    fn on_stall(&mut self) -> Step<Self> {
        Step::Stop
    }
}

/// One worker, and the IDs of the requests that its mailboxes have handled.
struct Fixture {
    workers: ThreadPool,
    blocking_pool: ThreadPool,
    id_sender: Sender<u32>,
    handled_ids: Receiver<u32>,
}

impl Fixture {
    fn new() -> Self {
        let threads = ThreadGroup::new(|message| eprintln!("{message}"));
        let (id_sender, handled_ids) = unbounded();
        Self {
            workers: ThreadPool::fixed("worker", &threads, 1).unwrap(),
            blocking_pool: ThreadPool::elastic("blocking", &threads, 4),
            id_sender,
            handled_ids,
        }
    }

    fn start_mailbox(&self, requests: impl IntoIterator<Item = Request>) -> Mailbox<RecordingHandler> {
        let mailbox = Mailbox::new(&self.workers, &self.blocking_pool, &MemoryBudget::unlimited());
        mailbox.push(requests.into_iter().map(|request| (request, 0)));
        mailbox.start(RecordingHandler(self.id_sender.clone()));
        mailbox
    }

    fn receive_handled(&self, count: usize) -> Vec<u32> {
        self.handled_ids.iter().take(count).collect()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.workers.stop();
        self.blocking_pool.stop();
    }
}

#[test]
fn only_acks_bypass_a_deferred_request_and_the_others_resume_in_order() {
    let fixture = Fixture::new();
    let (sender, receiver) = unbounded();
    let mailbox = fixture.start_mailbox([
        Request::Plain(1),
        Request::Deferred(2, receiver),
        Request::Plain(3),
        Request::Ack(4),
    ]);
    assert_eq!(fixture.receive_handled(2), [1, 4]);
    sender.send(()).unwrap();
    mailbox.waker().wake();
    assert_eq!(fixture.receive_handled(2), [2, 3]);
}

#[test]
fn blocking_request_suspends_its_connection_and_not_the_worker() {
    let fixture = Fixture::new();
    let (sender, receiver) = unbounded();
    let _suspended = fixture.start_mailbox([Request::Blocking(1, receiver), Request::Ack(2)]);
    fixture.start_mailbox([Request::Plain(3)]).finish();
    sender.send(()).unwrap();
    assert_eq!(fixture.receive_handled(3), [3, 1, 2]);
}

#[test]
fn connection_with_many_requests_yields_the_worker() {
    let fixture = Fixture::new();
    let (sender, receiver) = bounded(1);
    fixture.workers.submit(move || receiver.recv().unwrap()).unwrap();
    let _busy_mailbox = fixture.start_mailbox((1..=5000).map(Request::Plain));
    let _other_mailbox = fixture.start_mailbox([Request::Plain(0)]);
    sender.send(()).unwrap();
    assert!(fixture.receive_handled(5001)[..1000].contains(&0));
}

#[test]
fn full_mailbox_has_capacity_again_after_its_requests_have_run() {
    let fixture = Fixture::new();
    let (sender, receiver) = unbounded();
    let mailbox = fixture.start_mailbox([]);
    mailbox.push([(Request::Deferred(1, receiver), 10 << 20)]);
    assert!(!mailbox.wait_for_capacity(Instant::now()));
    sender.send(()).unwrap();
    mailbox.waker().wake();
    assert!(mailbox.wait_for_capacity(Instant::now() + Duration::from_secs(60)));
    assert_eq!(fixture.receive_handled(1), [1]);
}

#[test]
fn stopped_mailbox_drops_deferred_requests_and_rejects_new_ones() {
    let fixture = Fixture::new();
    let (_sender, receiver) = unbounded();
    let mailbox = fixture.start_mailbox([Request::Deferred(1, receiver), Request::Plain(2)]);
    mailbox.waker().stop();
    mailbox.finish();
    assert!(!mailbox.push([(Request::Plain(3), 0)]) && fixture.handled_ids.is_empty());
}
