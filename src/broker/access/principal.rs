//! The identity on whose behalf a request runs.

use std::sync::Arc;

use super::peer::PeerInfo;

/// Every principal but a user has every role and every permission.
#[derive(Clone, Debug)]
pub(crate) enum Principal {
    /// The program that embeds the broker.
    Embedded,
    /// The program that embeds a cluster member. It has proved the cluster's secret.
    #[cfg(feature = "cluster")]
    ClusterMember(PeerInfo),
    /// An authenticated user. Its tags and permissions are looked up for each request.
    User {
        name: Arc<str>,
        /// `None` for the user of a shovel or a schedule.
        peer: Option<PeerInfo>,
    },
}

impl Principal {
    /// Returns the principal of a shovel or a schedule that has stored `user` as its owner.
    pub fn for_stored_user(user: Option<&str>) -> Self {
        user.map_or(Self::Embedded, |name| Self::User { name: name.into(), peer: None })
    }

    /// Returns the name for display and for comparison with the `user_id` property.
    pub fn name(&self) -> &str {
        self.user_name().unwrap_or("(embedded)")
    }

    /// Returns the key of this principal in the table of users, if it is a user.
    #[inline]
    pub(in crate::broker) fn user_name(&self) -> Option<&str> {
        match self {
            Self::User { name, .. } => Some(name),
            _ => None,
        }
    }

    pub(in crate::broker) fn peer(&self) -> Option<PeerInfo> {
        match self {
            Self::Embedded => None,
            #[cfg(feature = "cluster")]
            Self::ClusterMember(peer) => Some(*peer),
            Self::User { peer, .. } => *peer,
        }
    }
}

/// Ignores the peer, so that all logins of a user are equal.
impl PartialEq for Principal {
    fn eq(&self, other: &Self) -> bool {
        self.user_name() == other.user_name()
    }
}
