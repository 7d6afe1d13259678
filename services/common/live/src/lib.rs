//! Reads a cluster: a workload with the objects that it refers to, the fields of untyped objects, and the client's errors.

mod error;
pub mod json;
mod kinds;
pub mod resources;

pub use error::{Error, code, explain};
pub use kinds::{Kind, Kinds, group_of};
