//! The conformance suite, run against each store, and what is particular to SQLite.

#[macro_use]
mod conformance;
mod fixtures;
mod sqlite;
