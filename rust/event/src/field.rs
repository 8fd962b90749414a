//! The one declaration of every event field.
//!
//! The JSON format, the variables of body templates, the privacy rules and `check --sample` read
//! [`FIELDS`]. Tests compare it with the Avro schema and with the tags that Java writes. A new field
//! needs a row here, and the Java code that captures its value.

use crate::flags::Flags;

/// Where Keycloak's JSON has a field, in one kind of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Absent,
    Root,
    /// At the root, if the event has these flags.
    RootIf(Flags),
    /// In the `authDetails` object, which describes the administrator.
    AuthDetails,
}

/// How a field's bytes are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// UTF-8 text.
    Text,
    /// The text of a JSON document.
    Json,
    /// [`Pairs`](crate::Pairs).
    Pairs,
}

/// What the privacy options do with a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrivacyClass {
    /// Says what the event is. No option changes it.
    Fixed,
    /// Passes, unless `drop-fields` or `pseudonymize-fields` names it.
    Identifier,
    /// An identifier that `personal-data` applies to if it contains a federated user's name.
    UserId,
    /// `personal-data` applies to it.
    Personal,
    /// Holds named values, and the options apply to each.
    Container,
}

/// One row of [`FIELDS`].
#[derive(Clone, Copy, Debug)]
pub struct FieldSpec {
    pub field: Field,
    /// The name in the JSON format, in body templates and in the privacy options.
    pub name: &'static str,
    pub value_type: ValueType,
    pub in_user_event: Location,
    pub in_admin_event: Location,
    pub privacy_class: PrivacyClass,
}

impl FieldSpec {
    pub fn location(&self, is_admin: bool) -> Location {
        if is_admin { self.in_admin_event } else { self.in_user_event }
    }
}

macro_rules! declare_fields {
    ($($(#[$doc:meta])* $field:ident = $tag:literal, $name:literal, $value_type:ident, $user:expr, $admin:expr, $privacy:ident;)*) => {
        /// The discriminant is the field's tag in a snapshot. The spool stores it: never renumber.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Field {
            $($(#[$doc])* $field = $tag,)*
        }

        /// Every field, in the order in which Keycloak's Jackson writes them.
        pub const FIELDS: &[FieldSpec] = {
            use Location::*;
            &[$(FieldSpec {
                field: Field::$field,
                name: $name,
                value_type: ValueType::$value_type,
                in_user_event: $user,
                in_admin_event: $admin,
                privacy_class: PrivacyClass::$privacy,
            },)*]
        };
    };
}

// Columns: variant = tag, name, value type, location in a user event, location in an admin event, privacy class.
declare_fields! {
    Id = 0, "id", Text, Root, Root, Fixed;
    /// `LOGIN`, or for an admin event its resource type and operation: `USER_CREATE`.
    Type = 1, "type", Text, Root, Absent, Fixed;
    RealmId = 2, "realmId", Text, Root, Root, Fixed;
    RealmName = 3, "realmName", Text, Root, Root, Fixed;
    AuthRealmId = 10, "realmId", Text, Absent, AuthDetails, Fixed;
    /// Also the realm of `ActorUserId`.
    AuthRealmName = 11, "realmName", Text, Absent, AuthDetails, Fixed;
    /// In an admin event, the internal id of the administrator's client.
    ClientId = 4, "clientId", Text, Root, AuthDetails, Identifier;
    /// In an admin event, the administrator.
    UserId = 5, "userId", Text, Root, AuthDetails, UserId;
    SessionId = 7, "sessionId", Text, Root, Absent, Identifier;
    IpAddress = 6, "ipAddress", Text, Root, AuthDetails, Personal;
    ResourceType = 12, "resourceType", Text, Absent, Root, Fixed;
    Operation = 14, "operationType", Text, Absent, Root, Fixed;
    ResourcePath = 15, "resourcePath", Text, Absent, Root, Identifier;
    Representation = 17, "representation", Json, Absent, Root, Container;
    Error = 8, "error", Text, Root, Root, Fixed;
    Details = 9, "details", Pairs, Root, RootIf(Flags::DECLARES_DETAILS), Container;
    ResourceTypeAsString = 13, "resourceTypeAsString", Text, Absent, Root, Fixed;
    ResourceId = 16, "resourceId", Text, Absent, RootIf(Flags::DECLARES_RESOURCE_ID), Identifier;
    /// The name of an admin event's client, which Keycloak gives by internal id only.
    ClientName = 18, "clientId", Text, Absent, Absent, Identifier;
    TraceParent = 19, "traceparent", Text, Absent, Absent, Fixed;
    /// What `include` looked up about the subject. A name repeats for each of its values.
    User = 20, "user", Pairs, Absent, Absent, Container;
    /// Why the event is a dead letter.
    Cause = 21, "cause", Text, Absent, Absent, Fixed;
    /// Set by [`TypeNaming::apply`](crate::TypeNaming::apply) where Keycloak's resource type is misleading.
    CorrectedResourceType = 22, "correctedResourceType", Text, Absent, Absent, Fixed;
    /// Set together with `CorrectedResourceType`.
    CorrectedOperation = 23, "correctedOperation", Text, Absent, Absent, Fixed;
    /// The subject, where Keycloak names it only in a detail and Java has looked up its id.
    SubjectUserId = 24, "userId", Text, Absent, Absent, UserId;
    /// In a user event, the user who impersonates the subject or acts on its behalf.
    ActorUserId = 25, "userId", Text, Absent, Absent, UserId;
}
