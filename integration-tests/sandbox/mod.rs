//! The sandbox-executor and its backends.
