//! The agents' prompts.
