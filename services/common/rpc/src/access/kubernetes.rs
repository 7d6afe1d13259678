//! Asks the API server whose a token is, and what they may do.

use std::time::Duration;

use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use tokio::sync::Semaphore;
use tonic::Status;

use super::{
    GROUP, Right,
    review::{Authorizer, User},
};
use crate::status::root_cause;

const PATIENCE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 16;

pub(super) struct ApiServer {
    client: Client,
    /// Where rights are granted.
    namespace: String,
    audiences: Vec<String>,
    turns: Semaphore,
}

impl ApiServer {
    pub(super) fn new(client: Client, namespace: String, audiences: Vec<String>) -> Self {
        Self { client, namespace, audiences, turns: Semaphore::new(AT_ONCE) }
    }

    /// No answer is neither a yes nor a no.
    async fn ask<T>(&self, review: impl Future<Output = kube::Result<T>>) -> Result<T, Status> {
        let in_turn = async {
            let _turn = self.turns.acquire().await;
            review.await.map_err(|error| root_cause(&error))
        };
        let answer = tokio::time::timeout(PATIENCE, in_turn).await.unwrap_or_else(|_| Err("no answer".to_owned()));
        answer.map_err(|cause| {
            tracing::warn!("cannot review a caller: {cause}");
            Status::unavailable("the Kubernetes API server could not be asked about this caller; try again")
        })
    }
}

#[tonic::async_trait]
impl Authorizer for ApiServer {
    async fn identify(&self, token: String) -> Result<Option<User>, Status> {
        let spec = TokenReviewSpec { token: Some(token), audiences: Some(self.audiences.clone()) };
        let (api, review) = (Api::all(self.client.clone()), TokenReview { spec, ..Default::default() });
        let status = self.ask(api.create(&PostParams::default(), &review)).await?.status.unwrap_or_default();
        // An authenticator that knows nothing of audiences names none, or the API server's own.
        let mut audiences = status.audiences.unwrap_or_default();
        audiences.retain(|audience| self.audiences.contains(audience));
        let accepted = status.authenticated == Some(true) && !audiences.is_empty();
        Ok(status.user.filter(|_| accepted).map(|info| User { info, audiences }))
    }

    async fn allows(&self, user: UserInfo, right: Right) -> Result<bool, Status> {
        let attributes = ResourceAttributes {
            namespace: Some(self.namespace.clone()),
            group: Some(GROUP.to_owned()),
            resource: Some(right.resource.to_owned()),
            name: right.name.map(str::to_owned),
            verb: Some(right.verb.to_owned()),
            ..Default::default()
        };
        let UserInfo { username, uid, groups, extra } = user;
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let (api, review) = (Api::all(self.client.clone()), SubjectAccessReview { spec, ..Default::default() });
        Ok(self.ask(api.create(&PostParams::default(), &review)).await?.status.is_some_and(|status| status.allowed))
    }
}
