//! The AgentCore sandbox, on a fake of AWS.
