//! A thin typed client for the AWS calls that the AgentCore sandbox makes.
