//! Masks the secrets in an event before it reaches the spool.
//!
//! A secret is recognized by the name of its field or by the pattern of its value. This runs on the request
//! thread, on text that unauthenticated callers choose, so its time must be linear in the event's size.

mod names;
mod patterns;
mod redactor;

pub use patterns::MASK;
pub use redactor::{SecretRedactor, WITHHELD};
