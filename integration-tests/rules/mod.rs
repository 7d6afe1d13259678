//! Derived commands, really executed, and accepted by a real API server.

mod corpus;
mod executed;
