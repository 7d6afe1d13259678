//! Tests of the `preflight` binary as users run it.

mod checker;
mod cli;
mod launcher;
mod maxtext;
mod rules;
mod sandbox;
mod support;
