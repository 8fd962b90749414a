//! The boolean properties of an event.

bitflags::bitflags! {
    /// Java sets these bits and the spool stores them: add new ones, and never renumber.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        /// An admin event. Without this flag it is a user event.
        const ADMIN = 1;
        const HAS_AUTH_DETAILS = 1 << 1;
        /// The running Keycloak's admin events have a `details` property (26.0.6 and later).
        const DECLARES_DETAILS = 1 << 2;
        /// The running Keycloak's admin events have a `resourceId` property.
        const DECLARES_RESOURCE_ID = 1 << 3;
        /// The realm's "Include representation" setting is on.
        const INCLUDE_REPRESENTATION = 1 << 4;
        /// The event's realm has not enabled the listener, so only KETE routes may match it.
        const REALM_NOT_ENABLED = 1 << 5;
        /// The client id of this failed request names an existing client, so it can be trusted.
        const CLIENT_EXISTS = 1 << 6;
        /// A placeholder without details and representation, for an event over the size limit.
        const EVENT_TOO_LARGE = 1 << 7;
        /// The same kind of placeholder, for an event of a transaction over the size limit.
        const TRANSACTION_TOO_LARGE = 1 << 8;
        /// `ActorUserId` and `AuthRealmName` describe this user event's actor, even where they are absent.
        const HAS_STORED_ACTOR = 1 << 9;
    }
}
