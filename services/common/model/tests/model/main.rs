//! The crate as its callers use it. Hosted models are servers on loopback.

mod agent;
mod anthropic;
mod failures;
mod gemini;
mod openai;
mod rig;
mod scripts;
mod server;
mod settings;
mod small_model;
