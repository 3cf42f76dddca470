//! Who is acting, and what they may see and change.

use std::sync::Arc;

use crate::{
    base::{crypto::Digest, text},
    rules::protocol::{Code, Group, Refusal, Role},
    store::Catalog,
};

/// Whoever calls a service. Every method that shows or changes a site takes one.
#[derive(Clone, Copy)]
pub struct Actor {
    role: Role,
    /// On a private hub, a site is only seen by its group and the operator.
    hub_is_private: bool,
}

impl Actor {
    pub(in crate::app) fn new(role: Role, hub_is_private: bool) -> Self {
        Self { role, hub_is_private }
    }

    /// What it has proved to be.
    pub fn role(self) -> Role {
        self.role
    }

    /// Whether some sites are hidden from it.
    pub fn is_confined(self) -> bool {
        self.hub_is_private && self.role != Role::Operator
    }

    /// Refuses anyone else.
    pub fn operator(self) -> Result<Operator, Refusal> {
        (self.role == Role::Operator).then_some(Operator(())).ok_or_else(|| self.refusal("the hub's operator"))
    }

    /// Refuses a stranger.
    pub fn check_signed_in(self) -> Result<(), Refusal> {
        if self.role == Role::Stranger { Err(self.refusal("those who have a link to this hub")) } else { Ok(()) }
    }

    /// Whether it may change what belongs to this group. What belongs to none is the operator's.
    pub fn manages_group(self, group_id: Option<i64>) -> bool {
        self.role == Role::Operator || group_id.is_some_and(|id| self.role == Role::Manager(id))
    }

    /// The refusal is the same for another's group and for none, so it gives nothing away.
    pub fn check_manages_group(self, group_id: Option<i64>) -> Result<(), Refusal> {
        if self.manages_group(group_id) { Ok(()) } else { Err(self.refusal("those who manage it")) }
    }

    pub(in crate::app) fn check_manages(self, catalog: &Catalog, site: &str) -> Result<(), Refusal> {
        self.check_manages_group(catalog.settings.group_of(site).map(|group| group.id))
    }

    pub(in crate::app) fn sees(self, catalog: &Catalog, site: &str) -> bool {
        !self.is_confined() || catalog.settings.group_of(site).is_some_and(|group| self.sees_group(group.id))
    }

    /// Groups are not public on any hub.
    pub(in crate::app) fn sees_group(self, group_id: i64) -> bool {
        self.role == Role::Operator || self.role.group_id() == Some(group_id)
    }

    /// Another's group is refused like one that does not exist.
    pub(in crate::app) fn find_group(self, catalog: &Catalog, typed: &str) -> Result<Arc<Group>, Refusal> {
        self.check_signed_in()?;
        let group = catalog.settings.group_named(typed).filter(|group| self.sees_group(group.id));
        group.cloned().ok_or_else(|| Code::NotFound.because(format!("There is no group {:?}.", text::cut(typed, 80))))
    }

    /// The id of the group that a list is narrowed to: the one that is named, or else the one that it is confined to.
    pub(in crate::app) fn group_to_list(self, catalog: &Catalog, named: Option<&str>) -> Result<Option<i64>, Refusal> {
        match named {
            Some(name) => Ok(Some(self.find_group(catalog, name)?.id)),
            None if self.is_confined() => self.check_signed_in().map(|()| self.role.group_id()),
            None => Ok(None),
        }
    }

    fn refusal(self, for_whom: &str) -> Refusal {
        match self.role {
            Role::Stranger => Code::Unauthorized.because(format!(
                "This is only for {for_whom}. Sign in, or pass the admin token or a group's link that is not revoked: \
                 as --token, or as `Authorization: Bearer TOKEN`."
            )),
            _ => Code::Forbidden.because(format!("This is only for {for_whom}.")),
        }
    }
}

impl From<Operator> for Actor {
    fn from(_: Operator) -> Self {
        Self::new(Role::Operator, false)
    }
}

/// Proof that the caller is the hub's operator. Every method that only they may call takes one.
#[derive(Clone, Copy)]
pub struct Operator(());

impl Operator {
    /// Whoever runs a command on the store can change it anyway.
    pub fn at_the_command_line() -> Self {
        Self(())
    }

    /// For a change that the operator has agreed to with a flag.
    pub(in crate::app) fn on_the_hubs_own_behalf() -> Self {
        Self(())
    }
}

/// The secret that makes a caller over HTTP the operator.
#[derive(Clone)]
pub struct AdminToken(Digest);

impl AdminToken {
    /// Only its hash is kept, so the time that a comparison takes says nothing of the token.
    pub fn new(token: &str) -> Self {
        Self(Digest::of(token))
    }

    pub(super) fn matches(&self, given: &str) -> bool {
        Digest::of(given) == self.0
    }
}
