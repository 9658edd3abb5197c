//! Users, and the roles that their tags grant.

use std::sync::Arc;

use super::password::Credential;

pub(in crate::broker) struct User {
    pub credential: Arc<Credential>,
    pub tags: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Administrator,
    Monitoring,
    Policymaker,
    Management,
    /// May publish with the `user_id` of another user.
    Impersonator,
}

impl Role {
    /// Returns the tags that grant this role. The first is the role's own.
    pub fn tags(self) -> &'static [&'static str] {
        match self {
            Self::Administrator => &["administrator"],
            Self::Monitoring => &["monitoring", "administrator"],
            Self::Policymaker => &["policymaker", "administrator"],
            Self::Management => &["management", "monitoring", "policymaker", "administrator"],
            Self::Impersonator => &["impersonator"],
        }
    }

    pub fn is_granted_by(self, user_tags: &[String]) -> bool {
        user_tags.iter().any(|tag| self.tags().contains(&tag.as_str()))
    }
}
