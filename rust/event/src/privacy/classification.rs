//! What Keycloak's fields are known to hold. All names are normalized: lower case, without punctuation.

use crate::event::Event;
use crate::field::Field;
use crate::field_name::has_any_suffix;
use crate::resource_path::split_segments;

/// Outside details and user representations, a name with one of these suffixes is personal data.
const PERSONAL_SUFFIXES: &[&str] = &[
    "username",
    "email",
    "emails",
    "emailaddress",
    "firstname",
    "lastname",
    "givenname",
    "familyname",
    "middlename",
    "fullname",
    "nickname",
    "identityprovideridentity",
    "subjectdistinguishedname",
    "impersonator",
    "loginhint",
    "address",
    "street",
    "locality",
    "postalcode",
    "phone",
    "phonenumber",
    "birthdate",
    "ldapentrydn",
    "kerberosprincipal",
];

/// Details whose values come from Keycloak or from its configuration.
const IMPERSONAL_DETAILS: &[&str] = &[
    "accesstokenexpirationtime",
    "action",
    "actortype",
    "ageofrefreshtoken",
    "apiversion",
    "authenticator",
    "authmethod",
    "authtype",
    "clientauthdetail",
    "clientauthmethod",
    "clientpolicyerror",
    "clientregistrationpolicy",
    "consent",
    "context",
    "credentialid",
    "credentialtype",
    "fieldstoupdate",
    "grantedclient",
    "impersonatorrealm",
    "loginretry",
    "logouttriggeredbyactiontoken",
    "logouttriggeredbyrequiredaction",
    "membershiptype",
    "notbefore",
    "numfailures",
    "orgid",
    "previousenabled",
    "publickeycredentialaaguid",
    "redirectedtoclient",
    "refreshtokenid",
    "refreshtokenproviderid",
    "refreshtokentype",
    "registermethod",
    "rememberme",
    "restartaftertimeout",
    "revokedclient",
    "signaturealgorithm",
    "signaturerequired",
    "subjecttokenclientid",
    "tokenexchangerevokedclients",
    "tokenid",
    "tokenissuedfor",
    "tokentype",
    "updatedenabled",
    "updatedrefreshtokenid",
    "validationmethod",
    "verifiablecredentialformat",
    "verifiablecredentialpreauthorized",
    "verifiablecredentialsissued",
    "verifiablecredentialtargetclientid",
    "webauthnauthenticatoruserverificationchecked",
];

/// Details that repeat a request parameter. Keycloak has validated it only if the request succeeded.
const PARAMETER_DETAILS: &[&str] = &[
    "audience",
    "customrequiredaction",
    "granttype",
    "requestedissuer",
    "requestedtokentype",
    "responsemode",
    "responsetype",
    "scope",
    "selectedcredentialid",
    "subjectissuer",
];

/// Values that are impersonal in a detail that may also hold arbitrary text.
const KNOWN_VALUES: &[&str] = &[
    "address",
    "authorization_code",
    "client_credentials",
    "client_policy_error",
    "code",
    "email",
    "form_post",
    "fragment",
    "id_token",
    "invalid_user_session_remember_me",
    "none",
    "offline_access",
    "openid",
    "password",
    "phone",
    "profile",
    "query",
    "refresh_token",
    "token",
    "urn:ietf:params:oauth:grant-type:device_code",
    "urn:ietf:params:oauth:grant-type:jwt-bearer",
    "urn:ietf:params:oauth:grant-type:token-exchange",
    "urn:ietf:params:oauth:grant-type:uma-ticket",
    "urn:openid:params:grant-type:ciba",
    "user_session_expired",
];

/// Members of Keycloak's and SCIM's representations of users, credentials, links and invitations.
const IMPERSONAL_USER_MEMBERS: &[&str] = &[
    "access",
    "active",
    "clientid",
    "clientroles",
    "created",
    "createddate",
    "createdtimestamp",
    "disableablecredentialtypes",
    "emailverified",
    "enabled",
    "expiresat",
    "federationlink",
    "grantedclientscopes",
    "groups",
    "identityprovider",
    "lastmodified",
    "lastupdateddate",
    "membershiptype",
    "notbefore",
    "offline",
    "organizationid",
    "priority",
    "realmroles",
    "requiredactions",
    "resourcetype",
    "schemas",
    "sentdate",
    "serviceaccountclientid",
    "status",
    "temporary",
    "totp",
    "type",
    "withheld",
];

/// What a value is known to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DataClass {
    /// A setting or a protocol value. Its members are impersonal unless their names say otherwise.
    Impersonal,
    /// An absolute or relative URL.
    Url,
    Personal,
    /// A user, or a list of users. Its members are personal unless they are known not to be.
    User,
    /// A map whose member names an administrator chooses, so that all its members are personal.
    Attributes,
    UserId,
    /// A user's id, name or URL.
    UserReference,
    SessionId,
    /// Named in an option, which overrides `personal-data`.
    Exempt,
}

impl DataClass {
    /// The class of the member `name`, in a JSON object of this class.
    pub fn classify_member(self, name: &[u8]) -> Self {
        match (self, name) {
            (Self::Exempt | Self::Personal, _) => self,
            (Self::Impersonal, b"users" | b"federatedusers" | b"members" | b"owner") => Self::User,
            (Self::Impersonal, b"userid") => Self::UserId,
            (Self::Impersonal, _) if has_any_suffix(name, PERSONAL_SUFFIXES) => Self::Personal,
            (Self::Impersonal, _) => Self::Impersonal,
            // SCIM's enterprise extension refers to another user.
            (Self::Attributes, b"manager") => Self::UserReference,
            (Self::UserReference, b"value" | b"ref") | (Self::User, b"ref") => Self::UserReference,
            (Self::User, b"id" | b"value") => Self::UserId,
            (Self::User, b"credentials" | b"federatedidentities" | b"clientconsents" | b"meta") => Self::User,
            (Self::User, _) if name == b"attributes" || name.starts_with(b"urn") => Self::Attributes,
            (Self::User, _) if is_listed(name, IMPERSONAL_USER_MEMBERS) => Self::Impersonal,
            _ => Self::Personal,
        }
    }
}

pub(super) fn classify_detail(event: &Event, name: &[u8], value: &str) -> DataClass {
    let has_known_value = || value.split(' ').all(|word| KNOWN_VALUES.contains(&word));
    match name {
        b"codeid" | b"actorsessionid" | b"devicecodeusersessionid" => DataClass::SessionId,
        b"actorid"
        | b"impersonatorid"
        | b"firstauthenticateduserid"
        | b"verifiablecredentialtargetuserid"
        | b"refreshtokensub" => DataClass::UserId,
        b"previoususer" | b"requestedsubject" | b"webauthnauthenticateduserid" => DataClass::UserReference,
        // After these errors, the value is the caller's text and not a configured name.
        b"redirecturi" if !has_error(event, "invalid_redirect_uri") => DataClass::Url,
        b"identityprovider" if !has_error(event, "unknown_identity_provider") => DataClass::Impersonal,
        b"reason" if has_known_value() => DataClass::Impersonal,
        _ if is_listed(name, IMPERSONAL_DETAILS) => DataClass::Impersonal,
        _ if is_listed(name, PARAMETER_DETAILS) && (!event.is_error() || has_known_value()) => {
            DataClass::Impersonal
        }
        _ => DataClass::Personal,
    }
}

/// The class of a field that `include` has added. `name` is not normalized.
pub(super) fn classify_included_field(name: &[u8]) -> DataClass {
    if matches!(name, b"roles" | b"groups") { DataClass::Impersonal } else { DataClass::Personal }
}

/// The id of a client that does not exist is arbitrary text from the caller.
pub(super) fn classify_client_id(event: &Event) -> DataClass {
    if has_error(event, "client_not_found") { DataClass::Personal } else { DataClass::Impersonal }
}

/// A representation describes a user, unless the event is known to be about something else.
pub(super) fn classify_representation(event: &Event) -> DataClass {
    let path = event.get(Field::ResourcePath).unwrap_or_default();
    let describes_user = match event.get(Field::ResourceType).unwrap_or_default() {
        b"USER" | b"CUSTOM" => true,
        b"REALM_ROLE_MAPPING"
        | b"CLIENT_ROLE_MAPPING"
        | b"GROUP_MEMBERSHIP"
        | b"ORGANIZATION_GROUP_MEMBERSHIP" => false,
        // Adding and removing a member carry the organization. The other calls carry a member or an invitation.
        b"ORGANIZATION_MEMBERSHIP" => {
            !matches!(split_segments(path), [_, _, b"members"])
                || !matches!(event.get(Field::Operation), Some(b"CREATE" | b"DELETE"))
        }
        _ => event.subject_user_id().is_some(),
    };
    if describes_user { DataClass::User } else { DataClass::Impersonal }
}

/// The id of a user who is not imported from a user federation is `f:<provider id>:<external id>`, and the
/// external id is usually the user name.
pub(super) fn is_federated_user_id(user_id: &str) -> bool {
    user_id.starts_with("f:")
}

fn has_error(event: &Event, error: &str) -> bool {
    event.get(Field::Error) == Some(error.as_bytes())
}

fn is_listed(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|listed| listed.as_bytes() == name)
}
