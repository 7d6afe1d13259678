//! A server, as one caller sees it.

use preflight_proto::v1::{DeriveRequest, Level, ListDerivationsRequest};
use preflight_rpc::Channel;
use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{Check, cluster, patiently};
use crate::{failure::Result, installation::SYSTEM_NAMESPACE};

pub async fn examine(channel: Result<Option<Channel>>) -> Vec<Check> {
    let channel = match channel {
        Ok(Some(channel)) => channel,
        Ok(None) => return Vec::new(),
        Err(failure) => return vec![Check::problem("server", failure, "Mend that flag, or its file.")],
    };
    let reached = match reach(&channel).await {
        Ok(check) => check,
        Err(check) => return vec![check],
    };
    match admission(&channel).await {
        Ok(admitted) => vec![reached, admitted, library(&channel).await, cluster::pools(channel.checker()).await],
        Err(check) => vec![reached, check],
    }
}

async fn call<T>(call: impl Future<Output = std::result::Result<T, Status>>) -> std::result::Result<T, Status> {
    patiently(async { Ok(call.await) }).await.map_err(|failure| Status::unavailable(failure.to_string()))?
}

async fn reach(channel: &Channel) -> std::result::Result<Check, Check> {
    let generator = HealthCheckRequest { service: preflight_proto::v1::generator_service_server::SERVICE_NAME.into() };
    let problem = |detail: &str, remedy| Check::problem("server", detail, remedy);
    match call(HealthClient::new(channel.clone()).check(generator)).await {
        Ok(health) if health.get_ref().status() == ServingStatus::Serving => Ok(Check::ok("server", "it is serving")),
        Ok(_) => Err(problem("it is stopping", "Try again once it has been replaced.")),
        Err(status) if status.code() == Code::NotFound => {
            Err(problem("it runs no generator", "Give --server the generator's address."))
        }
        Err(status) => Err(problem(
            status.message(),
            "Check the address, and https:// or http://. For a private CA give --tls-ca, with ca.crt from the \
             ConfigMap preflight-ca; `preflight certificates --host NAME` adds a name to the certificate.",
        )),
    }
}

/// A request with no source is refused before anything is recorded, but after its caller is let in.
async fn admission(channel: &Channel) -> std::result::Result<Check, Check> {
    let empty = DeriveRequest { level: Level::Static.into(), ..DeriveRequest::default() };
    let refusal = call(channel.generator().derive(empty)).await.err().filter(|it| it.code() != Code::InvalidArgument);
    let Some(status) = refusal else { return Ok(Check::ok("token", "it is accepted, and may derive")) };
    let problem = |remedy: &str| Check::problem("token", status.message(), remedy);
    match status.code() {
        Code::Unauthenticated => Err(problem("Put a token that this server accepts in --token-file.")),
        Code::PermissionDenied => Ok(problem(&format!(
            "kubectl create rolebinding NAME --namespace {SYSTEM_NAMESPACE} --clusterrole preflight-caller \
             --serviceaccount NAMESPACE:ACCOUNT"
        ))),
        _ => Err(problem("Read the generator's log.")),
    }
}

async fn library(channel: &Channel) -> Check {
    let newest = ListDerivationsRequest { page_size: 1, ..Default::default() };
    match call(channel.generator().list_derivations(newest)).await {
        Ok(_) => Check::ok("library", "the generator reaches it, and it answers"),
        Err(status) if status.code() == Code::PermissionDenied => Check::warning(
            "library",
            status.message(),
            "Have that right granted; `kubectl apply -k deploy` restores those of Preflight's own services.",
        ),
        Err(status) => Check::problem(
            "library",
            status.message(),
            "See that the library and its Redis run: `preflight doctor --context NAME` looks at their pods.",
        ),
    }
}
