//! The conformance suite, run against each store, and what is particular to each.

#[macro_use]
mod conformance;
mod fixtures;
mod redis;
mod sqlite;
