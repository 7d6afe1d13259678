//! Who we are.

use crate::{Aws, Error, Request, Retry, service::STS};

impl Aws {
    /// The account whose credentials are in use, from GetCallerIdentity, which needs no permission.
    pub async fn account(&self) -> Result<String, Error> {
        let reply = self.send(Request::action(STS, "GetCallerIdentity", "2011-06-15").retry(Retry::IDEMPOTENT)).await?;
        reply.xml("Account")
    }
}
