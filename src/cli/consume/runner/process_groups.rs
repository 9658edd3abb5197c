//! The process groups of the running commands, for terminating them.

use std::process::Child;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

#[derive(Default)]
pub struct ProcessGroups(Mutex<GroupTable>);

#[derive(Default)]
struct GroupTable {
    leaders: Vec<Pid>,
    /// A command that was being spawned during [`ProcessGroups::send_signal`] receives it when it registers.
    last_signal: Option<Signal>,
}

/// Dropping it removes the group from the table.
pub struct Registration<'a> {
    groups: &'a ProcessGroups,
    leader: Pid,
}

impl ProcessGroups {
    pub fn register(&self, child: &Child) -> Registration<'_> {
        let leader = Pid::from_child(child);
        let mut table = self.0.lock();
        table.leaders.push(leader);
        if let Some(signal) = table.last_signal {
            signal_group(leader, signal);
        }
        Registration { groups: self, leader }
    }

    pub fn send_signal(&self, signal: Signal) {
        let mut table = self.0.lock();
        table.last_signal = Some(signal);
        for &leader in &table.leaders {
            signal_group(leader, signal);
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.groups.0.lock().leaders.retain(|leader| *leader != self.leader);
    }
}

fn signal_group(leader: Pid, signal: Signal) {
    // This fails if the group has just exited.
    let _ = kill_process_group(leader, signal);
}
