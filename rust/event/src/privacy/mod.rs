//! Drops personal data, or replaces it with pseudonyms, for one route.
//!
//! `personal-data` fails closed: in details and in user representations, a field is personal unless it is
//! known to be impersonal or `keep-fields` names it. Time is linear in the size of the event.

mod action;
mod classification;
mod policy;
mod rules;
mod text;
mod transform;

pub use action::PrivacyAction;
pub use policy::{Privacy, PrivacyError};
