//! One event, as a view of the binary snapshot that Java writes and the spool stores.
//!
//! ```text
//! snapshot = flags u16 | time i64 | field*            (little-endian)
//! field    = tag u8 | length varint | bytes
//! ```
//!
//! Text is UTF-8. Unknown tags are skipped, so a release can read the snapshots of a later one.

use std::borrow::Cow;

use crate::field::{FIELDS, Field};
use crate::flags::Flags;
use crate::pairs::Pairs;
use crate::resource_path;
use crate::varint::{read_length, write_length};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the event's snapshot is malformed")]
pub struct MalformedSnapshot;

/// The user who caused an event. A value is `None` if Keycloak does not report it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor<'a> {
    pub realm: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
}

/// An event that borrows its text from a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    pub flags: Flags,
    /// Milliseconds since the epoch.
    pub time: i64,
    /// Indexed by tag.
    fields: [Option<&'a [u8]>; FIELDS.len()],
}

impl<'a> Event<'a> {
    #[inline]
    pub fn parse(snapshot: &'a [u8]) -> Result<Self, MalformedSnapshot> {
        let (flags, rest) = snapshot.split_first_chunk().ok_or(MalformedSnapshot)?;
        let (time, mut rest) = rest.split_first_chunk().ok_or(MalformedSnapshot)?;
        let mut event = Self {
            flags: Flags::from_bits_retain(u16::from_le_bytes(*flags)),
            time: i64::from_le_bytes(*time),
            ..Self::default()
        };
        while let Some(&tag) = rest.split_off_first() {
            let length = read_length(&mut rest).ok_or(MalformedSnapshot)?;
            let value = rest.split_off(..length).ok_or(MalformedSnapshot)?;
            if let Some(field) = event.fields.get_mut(usize::from(tag)) {
                *field = Some(value);
            }
        }
        Ok(event)
    }

    pub fn write_snapshot(&self, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(&self.flags.bits().to_le_bytes());
        buffer.extend_from_slice(&self.time.to_le_bytes());
        for (tag, value) in (0u8..).zip(self.fields) {
            if let Some(value) = value {
                buffer.push(tag);
                write_length(buffer, value.len());
                buffer.extend_from_slice(value);
            }
        }
    }

    pub fn to_snapshot(&self) -> Vec<u8> {
        const HEADER_SIZE: usize = 10;
        const MAX_FIELD_OVERHEAD: usize = 6;
        let fields_size: usize =
            self.fields.iter().flatten().map(|value| value.len() + MAX_FIELD_OVERHEAD).sum();
        let mut snapshot = Vec::with_capacity(HEADER_SIZE + fields_size);
        self.write_snapshot(&mut snapshot);
        snapshot
    }

    #[inline]
    pub fn get(&self, field: Field) -> Option<&'a [u8]> {
        self.fields[field as usize]
    }

    pub fn text(&self, field: Field) -> Option<Cow<'a, str>> {
        self.get(field).map(String::from_utf8_lossy)
    }

    pub fn set(&mut self, field: Field, value: Option<&'a [u8]>) {
        self.fields[field as usize] = value;
    }

    #[must_use]
    pub fn with(mut self, field: Field, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.set(field, Some(value.as_ref()));
        self
    }

    #[inline]
    pub fn has_flag(&self, flag: Flags) -> bool {
        self.flags.contains(flag)
    }

    #[must_use]
    pub fn with_flags(mut self, flags: Flags) -> Self {
        self.flags |= flags;
        self
    }

    pub fn pairs(&self, field: Field) -> Pairs<'a> {
        Pairs::new(self.get(field).unwrap_or_default())
    }

    pub fn detail(&self, name: &[u8]) -> Option<&'a [u8]> {
        let (_, value) = self.pairs(Field::Details).find(|(detail_name, _)| *detail_name == name)?;
        value
    }

    #[inline]
    pub fn is_admin(&self) -> bool {
        self.has_flag(Flags::ADMIN)
    }

    #[inline]
    pub fn kind(&self) -> &'static str {
        if self.is_admin() { "ADMIN_EVENT" } else { "EVENT" }
    }

    #[inline]
    pub fn event_type(&self) -> &'a [u8] {
        self.get(Field::Type).unwrap_or_default()
    }

    /// The resource type that agrees with [`event_type`](Self::event_type).
    pub fn resource_type(&self) -> Option<&'a [u8]> {
        self.get(Field::CorrectedResourceType).or(self.get(Field::ResourceType))
    }

    /// The operation that agrees with [`event_type`](Self::event_type).
    pub fn operation(&self) -> Option<&'a [u8]> {
        self.get(Field::CorrectedOperation).or(self.get(Field::Operation))
    }

    /// The realm in which Keycloak reported the event.
    #[inline]
    pub fn realm(&self) -> Option<&'a [u8]> {
        self.get(Field::RealmName).or(self.get(Field::RealmId))
    }

    pub fn is_error(&self) -> bool {
        self.get(Field::Error).is_some_and(|error| !error.trim_ascii().is_empty())
    }

    pub fn result(&self) -> &'static str {
        if self.is_error() { "ERROR" } else { "SUCCESS" }
    }

    /// The client id that operators know, rather than the internal one.
    pub fn client(&self) -> Option<&'a [u8]> {
        self.get(Field::ClientName).or(self.get(Field::ClientId))
    }

    /// The user that the event is about. In an admin event that is never the administrator.
    pub fn subject_user_id(&self) -> Option<&'a [u8]> {
        if let Some(user_id) = self.get(Field::SubjectUserId) {
            Some(user_id)
        } else if self.is_admin() {
            resource_path::find_user_id(self.get(Field::ResourcePath)?)
        } else {
            self.get(Field::UserId)
        }
    }

    /// The administrator, the user who impersonates the subject or acts on its behalf, or else the subject.
    pub fn actor(&self) -> Actor<'a> {
        if self.is_admin() {
            return Actor { realm: self.get(Field::AuthRealmName), user_id: self.get(Field::UserId) };
        }
        self.find_separate_actor().unwrap_or(Actor { realm: self.realm(), user_id: self.get(Field::UserId) })
    }

    /// Makes [`actor`](Self::actor) independent of the details.
    pub(crate) fn store_actor(&mut self) {
        if !self.is_admin()
            && let Some(actor) = self.find_separate_actor()
        {
            self.set(Field::AuthRealmName, actor.realm);
            self.set(Field::ActorUserId, actor.user_id);
            self.flags |= Flags::HAS_STORED_ACTOR;
        }
    }

    /// The actor of a user event, if it is not the subject.
    fn find_separate_actor(&self) -> Option<Actor<'a>> {
        let mut actor =
            Actor { realm: self.get(Field::AuthRealmName), user_id: self.get(Field::ActorUserId) };
        if self.has_flag(Flags::HAS_STORED_ACTOR) {
            return Some(actor);
        }
        let mut is_separate = false;
        for (name, value) in self.pairs(Field::Details) {
            match name {
                b"impersonator" => {}
                b"impersonator_realm" => actor.realm = value,
                b"impersonator_id" | b"actor_id" => actor.user_id = value,
                _ => continue,
            }
            is_separate = true;
        }
        // A token exchange stays in one realm. Later events of an impersonated session do not name the realm.
        if self.event_type().starts_with(b"TOKEN_EXCHANGE") {
            actor.realm = actor.realm.or(self.realm());
        }
        is_separate.then_some(actor)
    }

    /// Whether the type alone allows a [`subject_realm`](Self::subject_realm).
    pub(crate) fn may_have_subject_realm(&self) -> bool {
        self.is_admin() && matches!(self.event_type(), b"REALM_CREATE" | b"REALM_DELETE")
    }

    /// The realm that this event creates or deletes. Keycloak reports both in the administrator's realm.
    pub fn subject_realm(&self) -> Option<&'a [u8]> {
        if !self.may_have_subject_realm() {
            return None;
        }
        self.get(Field::ResourcePath).filter(|path| resource_path::is_realm_name(path))
    }

    /// The ordering key, unless a route sets its own: the subject, the resource, the client or the realm.
    pub fn default_key(&self) -> &'a [u8] {
        if let Some(user_id) = self.subject_user_id() {
            return user_id;
        }
        let fallback = if self.is_admin() {
            self.get(Field::ResourcePath).map(resource_path::find_top_resource).filter(|key| !key.is_empty())
        } else {
            self.get(Field::ClientId)
        };
        fallback.or(self.realm()).unwrap_or_default()
    }

    /// Whether a full spool must not reject this event's transaction, because that would keep a session,
    /// a grant or a credential alive, or hide an attack.
    pub fn bypasses_quota(&self) -> bool {
        self.is_error()
            || matches!(
                self.event_type(),
                b"LOGOUT"
                    | b"REVOKE_GRANT"
                    | b"USER_SESSION_DELETE"
                    | b"USER_SESSION_DELETED"
                    | b"USER_DISABLED_BY_PERMANENT_LOCKOUT"
                    | b"USER_DISABLED_BY_TEMPORARY_LOCKOUT"
            )
            || self.get(Field::ResourcePath).is_some_and(resource_path::revokes_access)
    }
}
