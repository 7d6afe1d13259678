//! A fake of the AWS services that the AgentCore sandbox calls.
