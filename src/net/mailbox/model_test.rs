//! Applies seeded random operations to a mailbox on real threads and to a sequential model, and
//! compares the order of the handled requests and the byte count after each operation.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{DEFAULT_LIMIT_BYTES, Handler, MAX_BATCH_REQUESTS, Mailbox, SizedRequest, Step};
use crate::memory::MemoryBudget;
use crate::threads::{ThreadGroup, ThreadPool};

const SEED_COUNT: u64 = 20;
const OPERATION_COUNT: usize = 60;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum RequestKind {
    Plain,
    /// Bypasses deferred requests.
    Ack,
    /// Consumes one credit, and is deferred if there is none.
    Publish,
    /// Completes on the blocking pool.
    Blocking,
}

#[derive(Clone, Copy)]
struct Request {
    id: usize,
    kind: RequestKind,
    heap_bytes: usize,
}

/// The state that requests change.
#[derive(Debug, Default, PartialEq)]
struct Observed {
    credit: usize,
    handled_ids: Vec<usize>,
    notification_count: usize,
}

struct TestHandler(Arc<Mutex<Observed>>);

impl Handler for TestHandler {
    type Request = Request;

    fn handle(&mut self, request: Request) -> Step<Self> {
        let mut observed = self.0.lock();
        match request.kind {
            RequestKind::Plain | RequestKind::Ack => {}
            RequestKind::Publish if observed.credit == 0 => return Step::Defer(request),
            RequestKind::Publish => observed.credit -= 1,
            RequestKind::Blocking => {
                return Step::Wait(Box::new(move |handler| {
                    handler.0.lock().handled_ids.push(request.id);
                    Step::Done
                }));
            }
        }
        observed.handled_ids.push(request.id);
        Step::Done
    }

    fn can_bypass_deferred(&self, request: &Request) -> bool {
        request.kind == RequestKind::Ack
    }

    fn on_notify(&mut self) -> Step<Self> {
        self.0.lock().notification_count += 1;
        Step::Done
    }

    fn flush(&mut self) {}

    fn on_stall(&mut self) -> Step<Self> {
        unreachable!("the test reports no stall")
    }
}

#[derive(Default)]
struct Model {
    expected: Observed,
    deferred: Vec<Request>,
}

impl Model {
    fn push_requests(&mut self, requests: &[Request]) {
        for request in requests {
            let credit_cost = usize::from(request.kind == RequestKind::Publish);
            let is_next = self.deferred.is_empty() || request.kind == RequestKind::Ack;
            if is_next && credit_cost <= self.expected.credit {
                self.expected.credit -= credit_cost;
                self.expected.handled_ids.push(request.id);
            } else {
                self.deferred.push(*request);
            }
        }
    }

    fn retry_deferred(&mut self) {
        let deferred = mem::take(&mut self.deferred);
        self.push_requests(&deferred);
    }

    fn count_deferred_bytes(&self) -> usize {
        self.deferred.iter().map(|request| request.heap_bytes + size_of::<SizedRequest<TestHandler>>()).sum()
    }
}

fn generate_request(rng: &mut Rng, id: usize) -> Request {
    let kind = match rng.u8(..100) {
        0..2 => RequestKind::Blocking,
        2..10 => RequestKind::Publish,
        10..40 => RequestKind::Ack,
        _ => RequestKind::Plain,
    };
    let heap_bytes = if rng.u8(..100) == 0 { rng.usize(..DEFAULT_LIMIT_BYTES) } else { rng.usize(..100) };
    Request { id, kind, heap_bytes }
}

fn wait_until_idle(mailbox: &Mailbox<TestHandler>) {
    let mut state = mailbox.0.state.lock();
    let result = mailbox.0.changed.wait_while_for(
        &mut state,
        |state| state.is_scheduled || state.has_work(),
        IDLE_TIMEOUT,
    );
    assert!(!result.timed_out(), "the mailbox still has work after {IDLE_TIMEOUT:?}");
}

fn compare_with_model(seed: u64, workers: &ThreadPool, blocking_pool: &ThreadPool) {
    let mut rng = Rng::with_seed(seed);
    let mut model = Model::default();
    let mut next_id = 0;
    let observed = Arc::new(Mutex::new(Observed::default()));
    let mailbox = Mailbox::new(workers, blocking_pool, &MemoryBudget::unlimited());
    mailbox.start(TestHandler(Arc::clone(&observed)));

    for operation_index in 0..OPERATION_COUNT {
        match rng.u8(..10) {
            // Consecutive pushes race with the batches that the earlier ones have scheduled.
            0..5 => {
                for _ in 0..rng.u8(1..4) {
                    let count = if rng.u8(..10) == 0 { 2 * MAX_BATCH_REQUESTS } else { rng.usize(..10) };
                    let requests: Vec<_> =
                        (next_id..next_id + count).map(|id| generate_request(&mut rng, id)).collect();
                    next_id += count;
                    assert!(mailbox.push(requests.iter().map(|request| (*request, request.heap_bytes))));
                    model.push_requests(&requests);
                }
            }
            5..9 => {
                let credit = rng.usize(..20);
                observed.lock().credit += credit;
                mailbox.waker().wake();
                model.expected.credit += credit;
                model.retry_deferred();
            }
            _ => {
                mailbox.waker().notify();
                model.expected.notification_count += 1;
            }
        }
        wait_until_idle(&mailbox);
        assert_eq!(*observed.lock(), model.expected, "seed {seed}, operation {operation_index}");
        let state = mailbox.0.state.lock();
        let expected_bytes = model.count_deferred_bytes();
        assert_eq!(state.bytes, expected_bytes, "seed {seed}, operation {operation_index}");
        assert_eq!(state.is_full(), expected_bytes >= DEFAULT_LIMIT_BYTES, "seed {seed}");
    }

    observed.lock().credit = usize::MAX;
    mailbox.waker().wake();
    mailbox.finish();
    model.expected.credit = usize::MAX;
    model.retry_deferred();
    assert_eq!(*observed.lock(), model.expected, "seed {seed}, after finish");
    assert_eq!(Arc::strong_count(&observed), 1, "seed {seed}: finish did not drop the handler");
}

#[test]
fn mailbox_matches_the_sequential_model() {
    let threads = ThreadGroup::new(|message| eprintln!("{message}"));
    let workers = ThreadPool::fixed("worker", &threads, 2).unwrap();
    let blocking_pool = ThreadPool::elastic("blocking", &threads, 2);
    for seed in 0..SEED_COUNT {
        compare_with_model(seed, &workers, &blocking_pool);
    }
    workers.stop();
    blocking_pool.stop();
    threads.join_all();
}
