use super::*;
use crate::cluster::membership::MemberInfo;
use crate::store::TermIndex;
use crate::threads::ClockReading;

/// Returns member `node_id` of `voter_count`. Its log has one uncommitted entry, from `entry_term`.
fn create_member(node_id: u64, voter_count: u64, term: u64, entry_term: u64) -> Consensus {
    let members =
        (1..=voter_count).map(|id| MemberInfo { id, address: format!("node{id}:8087"), is_voter: true });
    let membership = Membership { index: 0, members: members.collect() };
    let journal = MemberJournal {
        terms: TermIndex::new(CommitNumber(0), 0),
        committed: CommitNumber(0),
        last_with_metadata: None,
        uncommitted: vec![JournalEntry {
            commit: CommitNumber(1),
            term: entry_term,
            ..JournalEntry::default()
        }],
    };
    let file = MemberFile { node_id, term, membership, ..MemberFile::default() };
    Consensus::new(file, journal, 1, &Clock::start(ClockReading::default())).unwrap()
}

#[test]
fn heartbeat_does_not_commit_an_entry_that_was_superseded() {
    for (entry_term, must_rebuild) in [(2, false), (1, true)] {
        let mut leader = create_member(1, 2, 2, 2);
        let heartbeat =
            Message { msg_type: MessageType::MsgHeartbeat, to: 2, term: 2, commit: 1, ..Message::default() };
        leader.send_messages(vec![heartbeat]);
        let mut follower = create_member(2, 2, 2, entry_term);
        follower.handle_frame(1, leader.outbox.remove(0).1);
        assert_eq!(matches!(follower.exit, Some(Exit::Rebuild(_))), must_rebuild);
        assert_eq!(follower.raft.raft.raft_log.committed, u64::from(!must_rebuild));
    }
}

#[test]
fn corrupt_follower_stays_a_voter_until_the_others_have_reported_again() {
    let store = StoreCondition { is_open: true, is_corrupt: true, ..StoreCondition::default() };
    let mut leader = create_member(1, 3, 2, 2);
    let mut follower = create_member(2, 3, 2, 2);
    let mut run_tick = |follower: &mut Consensus, reporting_ids: &[u64]| {
        let heartbeat =
            Message { msg_type: MessageType::MsgHeartbeat, from: 1, to: 2, term: 2, ..Message::default() };
        leader.send_messages(vec![heartbeat]);
        follower.handle_frame(1, leader.outbox.remove(0).1);
        for id in reporting_ids {
            follower.peers.insert(*id, PeerReport::default(), follower.tick);
        }
        follower.handle_tick(1, store);
    };

    // Member 3 fails after its first report, which keeps it reachable.
    run_tick(&mut follower, &[1, 3]);
    for _ in 0..2 * REPORT_TICKS {
        run_tick(&mut follower, &[1]);
    }
    assert!(follower.can_be_replaced() && follower.exit.is_none());

    run_tick(&mut follower, &[1, 3]);
    assert!(matches!(follower.exit, Some(Exit::Rebuild(_))));
}

#[test]
fn only_voter_that_was_paused_leads_again_once_its_write_has_finished() {
    let store = StoreCondition { is_open: true, ..StoreCondition::default() };
    let mut member = create_member(1, 1, 1, 1);
    member.handle_tick(1, store);
    assert_eq!(member.get_leadership().map(|leadership| leadership.term), Some(2));

    let write = member.start_write();
    member.handle_tick(ELECTION_TICKS.end as u64 + 1, store);
    for _ in 0..2 * ELECTION_TICKS.end {
        member.handle_tick(1, store);
        assert_eq!(member.get_leadership(), None);
    }

    member.handle_write_finished(&write);
    member.handle_tick(1, store);
    assert_eq!(member.get_leadership().map(|leadership| leadership.term), Some(3));
}

#[test]
fn vote_corrects_the_clock_of_a_candidate_that_has_just_started() {
    let mut voter = create_member(1, 2, 2, 2);
    let mut candidate = create_member(2, 2, 2, 2);
    let skewed_time = voter.clock.now().plus(3_600_000);
    candidate.clock.set_time(skewed_time);
    let vote =
        Message { msg_type: MessageType::MsgRequestVoteResponse, to: 2, term: 2, ..Message::default() };
    voter.send_messages(vec![vote]);
    candidate.handle_frame(1, voter.outbox.remove(0).1);
    assert!(candidate.clock.now() <= voter.clock.now().plus(1000));
}
