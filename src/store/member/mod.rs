//! The store of a cluster member: its directory, its journal as a replicated log, and the follower's copy of
//! the queues.

mod directory;
mod journal;
mod replica;
mod verify;

pub(crate) use self::directory::{MemberDirectory, StagedSnapshot};
pub(crate) use self::journal::MemberJournal;
pub(crate) use self::replica::Replica;
pub(crate) use self::verify::verify_segments;
