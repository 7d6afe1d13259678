//! Language models, budgets, and the loop that both agents run.
//!
//! [`ModelFlags::load`] checks the settings and gives [`Models`], which hands out one [`Model`] for each conversation.
//! An [`Agent`] lets that model call [`Tools`] until one of them ends the loop or something makes it [`Stop`].

mod agent;
mod budget;
mod guard;
mod model;
mod models;
mod provider;
mod script;
mod settings;
mod tools;
mod transcript;

pub use agent::{Agent, Event, Observer, Stop};
pub use budget::{Budget, Limits, Price, Spending, Spent};
pub use guard::as_data;
pub use model::{Model, ModelError};
pub use models::Models;
pub use provider::Provider;
pub use script::Script;
pub use settings::{ModelFlags, SettingsError};
pub use tools::{NoArguments, Step, ToolOutcome, Tools};
pub use transcript::{Conversation, Message, Reply, Tokens, ToolCall, ToolResult, ToolSpec};
