//! Interprets the `resourcePath` of admin events, from the admin API, the admin console's own API and SCIM.

/// Replaces an id that a route's privacy options drop from a path.
pub(crate) const REMOVED_SEGMENT: &str = "-";

/// The admin console deletes role mappings with `<this prefix><resource>/<id>`.
const CONSOLE_ROLE_MAPPING_PREFIX: &[u8] = b"ui-ext/role-mapping-delete/";

/// The first `N` segments, padded with empty ones. Some releases write double slashes, which are skipped.
pub(crate) fn split_segments<const N: usize>(path: &[u8]) -> [&[u8]; N] {
    let mut segments = path.split(|&byte| byte == b'/').filter(|segment| !segment.is_empty());
    std::array::from_fn(|_| segments.next().unwrap_or_default())
}

/// The id of the user that `path` belongs to.
pub(crate) fn find_user_id(path: &[u8]) -> Option<&[u8]> {
    let user_id = match split_segments::<6>(path) {
        [b"users", b"profile", ..]
        | [b"organizations", _, b"members", b"invite-user" | b"invite-existing-user", ..] => return None,
        [b"users", user_id, ..]
        | [b"attack-detection", b"brute-force", b"users", user_id, ..]
        | [b"organizations", _, b"members", user_id, ..]
        | [b"organizations", _, b"groups", _, b"members", user_id]
        | [b"scim", _, b"Users", user_id, ..]
        | [b"scim", _, b"Groups", _, user_id, ..]
        | [b"ui-ext", b"role-mapping-delete", b"users", user_id, ..]
        | [b"workflows", _, b"activate" | b"deactivate", b"USERS", user_id, ..] => user_id,
        _ => return None,
    };
    (!user_id.is_empty() && user_id != REMOVED_SEGMENT.as_bytes()).then_some(user_id)
}

pub(crate) fn find_session_id(path: &[u8]) -> Option<&[u8]> {
    match split_segments(path) {
        [b"sessions", session_id] => Some(session_id),
        _ => None,
    }
}

/// `clients/<id>` for `clients/<id>/roles/admin`, so that all changes to one resource share a key.
pub(crate) fn find_top_resource(path: &[u8]) -> &[u8] {
    let path = path.strip_prefix(CONSOLE_ROLE_MAPPING_PREFIX).unwrap_or(path);
    // `scim/v2/Groups/<id>` has two more segments than `groups/<id>`.
    let segment_count = if path.starts_with(b"scim/") { 4 } else { 2 };
    let mut segment_ends = (1..path.len()).filter(|&index| path[index] == b'/' && path[index - 1] != b'/');
    &path[..segment_ends.nth(segment_count - 1).unwrap_or(path.len())]
}

/// Whether a `REALM_CREATE` or `REALM_DELETE` with this path is about a whole realm, which the path names.
pub(crate) fn is_realm_name(path: &[u8]) -> bool {
    !path.is_empty() && !path.contains(&b'/')
}

/// Whether a call to `path` ends a session, a grant or a credential.
pub(crate) fn revokes_access(path: &[u8]) -> bool {
    const SUFFIXES: [&[u8]; 4] = [b"/logout", b"logout-all", b"push-revocation", b"disable-credential-types"];
    SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
        || matches!(split_segments(path), [b"users", _, b"consents" | b"credentials", _, b""])
}
