//! What the backends that run our agent have in common.

pub mod layout;
pub mod programs;
pub mod scratch;
pub mod session;
pub mod staging;
