//! Who we are.

use crate::{Aws, Error, Request, Retry, service::STS};

/// Whose credentials are in use.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// Twelve digits.
    pub account: String,
    /// The user's or role's.
    pub arn: String,
}

impl Aws {
    /// STS GetCallerIdentity, which needs no permission.
    pub async fn caller_identity(&self) -> Result<Identity, Error> {
        let reply = self.send(Request::action(STS, "GetCallerIdentity", "2011-06-15").retry(Retry::IDEMPOTENT)).await?;
        Ok(Identity { account: reply.xml("Account")?, arn: reply.xml("Arn")? })
    }
}
