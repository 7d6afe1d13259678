//! The rules and the invariants, through the crate's public interface.

mod authored;
mod commands;
mod controllers;
mod fixtures;
mod input;
mod invariants;
mod kinds;
mod pods;
mod properties;
mod recipes;
mod settings;
