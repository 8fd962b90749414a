//! File operations, behind a trait so that tests can inject faults and simulate power loss.

pub(crate) mod read_only;
pub(crate) mod real;
pub(crate) mod traits;
