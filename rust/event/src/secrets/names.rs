//! Recognizes secrets by the names of their fields.

use crate::field_name::has_any_suffix;

/// A normalized name with one of these suffixes holds a secret. `passwordPolicy` and `token_id` do not.
const SECRET_SUFFIXES: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "pwd",
    "passphrase",
    "passcode",
    "storepass",
    "keypass",
    "secret",
    "secrets",
    "secretrotated",
    "secretdata",
    "secretvalue",
    "credential",
    "credentials",
    "token",
    "tokens",
    "tokenhint",
    "assertion",
    "authorization",
    "authorizationheader",
    "authheader",
    "cookie",
    "keystore",
    "keytab",
    "privatekey",
    "privatekeypem",
    "secretkey",
    "apikey",
    "accesskey",
    "sharedkey",
    "signingkey",
    "encryptionkey",
    "hmackey",
    "aeskey",
    "masterkey",
    "licensekey",
    "passwordnew",
    "passwordconfirm",
    "passwordhash",
    "hashedsaltedvalue",
    "recoverycodes",
    "codeverifier",
    "connectionstring",
    "salt",
];

/// What the names above a value say about it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FieldClass {
    Plain,
    Secret,
    /// A credential or a list of them: secret, except for the members that describe it.
    Credential,
    /// A JSON Web Key, whose private parameters have names that mean nothing elsewhere.
    WebKey,
    /// A set of realm roles and client roles.
    Roles,
    /// A map whose member names are client ids, which say nothing about its values.
    ByClientId,
}

impl FieldClass {
    pub fn is_secret(self) -> bool {
        matches!(self, Self::Secret | Self::Credential)
    }

    /// The class of the member with the normalized `name`, in an object of this class.
    pub fn classify_member(self, name: &[u8]) -> Self {
        match (self, name) {
            (
                Self::Credential,
                b"id" | b"type" | b"userlabel" | b"createddate" | b"temporary" | b"priority",
            ) => Self::Plain,
            (Self::Secret | Self::Credential, _) => Self::Secret,
            (Self::WebKey, b"d" | b"p" | b"q" | b"dp" | b"dq" | b"qi" | b"k" | b"oth") => Self::Secret,
            (Self::ByClientId, _) => Self::Plain,
            (Self::Roles, b"client") | (_, b"clientroles" | b"clientscopemappings") => Self::ByClientId,
            (_, b"roles" | b"composites") => Self::Roles,
            (_, b"credentials" | b"credential") => Self::Credential,
            _ if has_any_suffix(name, SECRET_SUFFIXES) && !describes_secret(name) => Self::Secret,
            _ => Self::Plain,
        }
    }
}

/// Whether this is one of Keycloak's fields that have a secret's suffix and only describe one.
fn describes_secret(name: &[u8]) -> bool {
    // A realm has a lifespan for each kind of action token, such as `reset-credentials`.
    name.starts_with(b"actiontokengeneratedbyuserlifespan")
        || matches!(
            name,
            b"requiredcredentials"
                | b"ageofrefreshtoken"
                | b"logouttriggeredbyactiontoken"
                | b"validateaccesstoken"
        )
}
