//! The launcher, on real frameworks.
