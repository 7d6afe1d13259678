//! The backends. Only the registry names them.

pub mod agentcore;
pub mod bwrap;
pub mod docker;
pub mod unjailed;
