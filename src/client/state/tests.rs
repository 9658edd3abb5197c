//! Tests of the state machine. They need no socket, thread or clock.

use std::iter;

use bytes::Bytes;

use super::*;
use crate::model::{ConsumeSpec, Envelope, Error, Outcome, Properties};
use crate::wire::{self, EMPTY, RequestKind, Response, ResponseKind, Wire, pb};

/// A consumer's buffer is represented by a name.
type TestState = ClientState<&'static str>;

const CHANNEL: u32 = 1;
const AMPLE_CREDIT: u64 = 1 << 20;

/// Returns a connected state with one channel.
fn create_state(credit: u64) -> TestState {
    let mut state = TestState::new();
    state.handle_connect().unwrap();
    state.handle_welcome(pb::Welcome { credit, ..Default::default() });
    assert_eq!(state.add_channel(), Ok(CHANNEL));
    state
}

fn publish_message(state: &mut TestState) -> PendingConfirm {
    let envelope = Envelope::new(b"", b"jobs", &Properties::default(), b"body").unwrap();
    let options = PublishOptions { allow_unroutable: false, confirm_mode: ConfirmMode::Pipelined };
    state.queue_publish(CHANNEL, envelope, options).unwrap().unwrap()
}

fn ack_delivery(state: &mut TestState, tag: u64) {
    state.queue_settle(CHANNEL, 0, tag, Outcome::Ack).unwrap();
}

fn add_consumer(state: &mut TestState, buffer: &'static str) {
    state.add_consumer(CHANNEL, ConsumeSpec::new("jobs").tag("worker"), buffer).unwrap();
}

/// Returns a `deliver` with the tags 7 and 8.
fn build_deliver() -> ResponseKind {
    let messages = vec![Bytes::new(); 2];
    ResponseKind::Deliver(pb::Deliver {
        consumer_tag: "worker".into(),
        first_tag: 7,
        messages,
        redelivered: vec![1],
    })
}

fn receive_response(state: &mut TestState, id: u64, kind: ResponseKind) -> Vec<Effect<&'static str>> {
    state.handle_response(Response { id, channel: CHANNEL, kind: Some(kind) }).unwrap();
    drain_effects(state)
}

fn drain_effects(state: &mut TestState) -> Vec<Effect<&'static str>> {
    iter::from_fn(|| state.poll_effect()).collect()
}

/// Returns a summary of each queued request.
fn drain_requests(state: &mut TestState) -> Vec<String> {
    iter::from_fn(|| state.poll_request())
        .map(|request| match request.kind.unwrap() {
            RequestKind::Publish(publish) => format!("Publish {}", publish.messages.len()),
            RequestKind::Settle(settle) => {
                format!("{:?} {:?}", Outcome::from_wire(settle.outcome).unwrap(), settle.tags)
            }
            RequestKind::Get(_) => "Get".into(),
            RequestKind::Pause(_) => "Pause".into(),
            RequestKind::Ping(_) => "Ping".into(),
            RequestKind::Rollback(_) => "Rollback".into(),
            _ => panic!("unexpected request kind"),
        })
        .collect()
}

#[test]
fn batch_grows_until_it_is_polled_or_a_call_follows() {
    let mut state = create_state(AMPLE_CREDIT);
    publish_message(&mut state);
    publish_message(&mut state);
    state.queue_call(CHANNEL, RequestKind::Ping(EMPTY));
    publish_message(&mut state);
    assert_eq!(drain_requests(&mut state), ["Publish 2", "Ping", "Publish 1"]);
    publish_message(&mut state);
    assert_eq!(drain_requests(&mut state), ["Publish 1"]);
}

#[test]
fn ack_never_overtakes_an_earlier_publish() {
    let mut state = create_state(AMPLE_CREDIT);
    ack_delivery(&mut state, 1);
    publish_message(&mut state);
    ack_delivery(&mut state, 2);
    ack_delivery(&mut state, 3);
    assert_eq!(drain_requests(&mut state), ["Ack [1]", "Publish 1", "Ack [2, 3]"]);
}

#[test]
fn credit_response_resumes_publishing() {
    let mut state = create_state(wire::PUBLISH_COST);
    assert!(state.can_publish());
    publish_message(&mut state);
    assert!(!state.can_publish());
    let effects = receive_response(&mut state, 0, ResponseKind::Credit(wire::PUBLISH_COST));
    assert!(matches!(effects[..], [Effect::WakeWaiters]));
    assert!(state.can_publish());
}

#[test]
fn batch_resolves_when_its_last_message_is_confirmed() {
    let mut state = create_state(AMPLE_CREDIT);
    let rejected = publish_message(&mut state);
    let stored = publish_message(&mut state);
    let error = Error::Invalid("rejected".into());
    let failures = vec![pb::Failure { number: 1, error: Some(error.clone().into()) }];
    let first_confirm =
        ResponseKind::Confirm(pb::Confirm { first: 1, count: 1, failures, ..Default::default() });
    assert!(receive_response(&mut state, 0, first_confirm).is_empty());

    let second_confirm = ResponseKind::Confirm(pb::Confirm { first: 2, count: 1, ..Default::default() });
    let effects = receive_response(&mut state, 0, second_confirm);
    let [Effect::ResolvePublishes(batch)] = &effects[..] else { panic!("expected one resolved batch") };
    assert_eq!(batch.outcomes.get_outcome(rejected.sequence), Err(error.clone()));
    assert_eq!(batch.outcomes.get_outcome(stored.sequence), Ok(()));
    assert_eq!(state.get_channel(CHANNEL).unwrap().confirms.take_failure(), Err(error));
}

#[test]
fn deliveries_go_to_the_buffer_until_the_consumer_is_paused() {
    let mut state = create_state(AMPLE_CREDIT);
    add_consumer(&mut state, "current");
    assert!(!state.pause_consumer(CHANNEL, "worker", &"previous"));
    let Some(Effect::Deliver { buffer: "current", batch }) =
        receive_response(&mut state, 0, build_deliver()).pop()
    else {
        panic!("expected a delivery to the current buffer");
    };
    let deliveries: Vec<_> = batch.map(|delivery| (delivery.tag, delivery.redelivered)).collect();
    assert_eq!(deliveries, [(7, false), (8, true)]);

    assert!(state.pause_consumer(CHANNEL, "worker", &"current"));
    assert!(receive_response(&mut state, 0, build_deliver()).is_empty());
    assert_eq!(drain_requests(&mut state), ["Pause", "Release [7, 8]"]);
}

#[test]
fn delivery_for_an_abandoned_get_is_released() {
    let mut state = create_state(AMPLE_CREDIT);
    let request_id = state.queue_call(CHANNEL, RequestKind::Get(pb::Get::default()));
    state.abandon_call(request_id);
    assert!(receive_response(&mut state, request_id, build_deliver()).is_empty());
    assert_eq!(drain_requests(&mut state), ["Get", "Release [7, 8]"]);
}

#[test]
fn disconnect_fails_pending_work_and_invalidates_delivery_tags() {
    let mut state = create_state(AMPLE_CREDIT);
    add_consumer(&mut state, "buffer");
    state.queue_call(CHANNEL, RequestKind::Ping(EMPTY));
    publish_message(&mut state);

    state.handle_disconnect(&Error::Io("connection reset".into()), AfterDisconnect::Reconnect);
    let effects = drain_effects(&mut state);
    let [
        Effect::CompleteCall { result: Err(Error::Io(_)), .. },
        Effect::ResolvePublishes(batch),
        Effect::DiscardDeliveries("buffer"),
        Effect::WakeWaiters,
    ] = &effects[..]
    else {
        panic!("unexpected effects after a disconnect");
    };
    assert!(matches!(batch.outcomes.get_outcome(1), Err(Error::OutcomeUnknown(_))));
    assert!(!state.has_requests() && !state.can_publish());

    state.handle_connect().unwrap();
    state.handle_restored().unwrap();
    assert_eq!(state.queue_settle(CHANNEL, 0, 7, Outcome::Ack), Err(Error::StaleDelivery));
    assert_eq!(publish_message(&mut state).sequence, 1);
}

#[test]
fn closed_connection_keeps_its_first_cause_and_never_reopens() {
    let mut state = create_state(AMPLE_CREDIT);
    let cause = Error::Closed("maintenance".into());
    state.handle_disconnect(&cause, AfterDisconnect::Close);
    state.handle_disconnect(&Error::Io("connection reset".into()), AfterDisconnect::Reconnect);
    assert_eq!(state.handle_connect(), Err(cause.clone()));
    assert_eq!(state.handle_restored(), Err(cause));
}

#[test]
fn rollback_requeues_what_the_transaction_settled() {
    let mut state = create_state(AMPLE_CREDIT);
    state.get_channel(CHANNEL).unwrap().transaction = Some(Transaction::default());
    ack_delivery(&mut state, 1);
    state.queue_settle(CHANNEL, 0, 2, Outcome::Release).unwrap();
    let transaction = state.take_transaction(CHANNEL).unwrap();
    state.queue_rollback(CHANNEL, transaction).unwrap();
    assert_eq!(
        drain_requests(&mut state),
        ["Ack [1]", "Release [2]", "Rollback", "Requeue [1]", "Release [2]"]
    );
}

#[test]
fn publish_starts_a_new_batch_after_a_confirm_for_an_unsent_one() {
    let mut state = create_state(AMPLE_CREDIT);
    publish_message(&mut state);
    let confirm = pb::Confirm { first: 1, count: u64::MAX, ..Default::default() };
    receive_response(&mut state, 0, ResponseKind::Confirm(confirm));
    assert_eq!(publish_message(&mut state).sequence, 2);
    assert_eq!(drain_requests(&mut state), ["Publish 1", "Publish 1"]);
}

#[test]
fn delivery_to_a_paused_consumer_without_acks_is_not_released() {
    let mut state = create_state(AMPLE_CREDIT);
    add_consumer(&mut state, "buffer");
    assert!(state.pause_consumer(CHANNEL, "worker", &"buffer"));
    state.get_channel(CHANNEL).unwrap().paused_tags_without_acks.insert("worker".into());
    assert!(receive_response(&mut state, 0, build_deliver()).is_empty());
    assert_eq!(drain_requests(&mut state), ["Pause"]);
}
