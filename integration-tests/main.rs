//! Tests of the `preflight` binary as users run it.

mod agentcore;
mod agents;
mod checker;
mod cli;
mod controller;
mod deploy;
mod identity;
mod images;
mod launcher;
mod library;
mod manual;
mod maxtext;
mod monitor;
mod replicas;
mod report;
mod rules;
mod sandbox;
mod support;
mod sync;
mod telemetry;
