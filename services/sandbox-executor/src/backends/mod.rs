//! The backends. Only the registry names them.

pub mod bwrap;
pub mod docker;
pub mod unjailed;
