//! A revocation, as a store keeps it.

use longhold_protocol::Tenant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revocation {
    pub tenant: Tenant,
    pub claim: RevokedBy,
    pub value: String,
    pub time_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RevokedBy {
    User,
    Token,
}

impl RevokedBy {
    /// The claim's name. Part of the stored format.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "sub",
            Self::Token => "jti",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::User, Self::Token].into_iter().find(|claim| claim.name() == name)
    }
}
