//! The gRPC face of the checker.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use preflight_core::{
    Refusal, Rejection, Source, Verified, authored,
    mask::mask,
    shape::Pool,
    verdict::{Level, Verdict},
};
use preflight_judge::Cause;
use preflight_live::explain;
use preflight_proto::v1::{
    CancelCheckRequest, CancelCheckResponse, CheckRequest, CheckResponse, CheckResult, DescribeClusterRequest,
    DescribeClusterResponse, InspectImageRequest, InspectImageResponse, ListShapesRequest, RecallRequest,
    RecallResponse, RecipeSubject, check_response::Update, checker_service_server::CheckerService,
};
use preflight_rpc::{
    access,
    convert::{self, RunOptions},
    status,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tracing::Instrument;

use crate::{
    Checker,
    check::{Check, unrun},
    cluster::{self, Cluster},
    objects,
    placement::{self, Busy},
    reuse,
    review::{Need, Review, not_reviewed},
};

type Updates = BoxStream<'static, Result<CheckResponse, Status>>;

fn only(result: CheckResult) -> Updates {
    futures::stream::iter([Ok(CheckResponse { update: Some(Update::Result(result)) })]).boxed()
}

/// A review may take longer than a stream may take to open, so it is made within the stream, and ends with it.
fn without_a_run(verdict: Verdict, verified: Arc<Verified>, review: Option<Box<Review>>) -> Updates {
    let Some(review) = review else { return only(unrun(&verdict, &verified.preflight.fingerprint)) };
    let reviewing = async move {
        let reviewed = review.hold(&verified, verdict, None, &CancellationToken::new()).await;
        only(CheckResult { usage: Some(reviewed.usage), ..unrun(&reviewed.verdict, &verified.preflight.fingerprint) })
    };
    futures::stream::once(reviewing.in_current_span()).flatten().boxed()
}

pub(crate) fn refused(refusal: Refusal) -> Status {
    status::refused(Refusal { message: mask(&refusal.message).into_owned(), ..refusal })
}

fn unavailable(why: String) -> Status {
    Status::unavailable(format!("cannot read the cluster: {why}"))
}

#[tonic::async_trait]
impl CheckerService for Checker {
    type CheckStream = Updates;

    async fn check(&self, request: Request<CheckRequest>) -> Result<Response<Updates>, Status> {
        let (_, caller, mut request) = request.into_parts();
        access::vet(&caller, &mut request.options)?;
        let request = Arc::new(request);
        Ok(Response::new(match self.triage(&request).await? {
            Triage::Decided(result) => only(*result),
            Triage::ToReview(verified, review) => without_a_run(verified.verdict.clone(), verified, Some(review)),
            Triage::OnCluster(..) if request.derivation_id.is_empty() => {
                return Err(status::invalid("derivation_id is needed, since it names the run"));
            }
            Triage::OnCluster(Level::Hardware, check) => {
                let updates = self.ride(check, request.derivation_holder.clone()).await?;
                updates.map_ok(|update| CheckResponse { update: Some(update) }).boxed()
            }
            Triage::OnCluster(_, check) => without_a_run(check.admitted().await?, check.verified, check.review),
        }))
    }

    async fn recall(&self, request: Request<RecallRequest>) -> Result<Response<RecallResponse>, Status> {
        let (_, caller, RecallRequest { check }) = request.into_parts();
        let mut request = check.unwrap_or_default();
        access::vet(&caller, &mut request.options)?;
        let result = match self.triage(&Arc::new(request)).await? {
            Triage::Decided(result) => Some(*result),
            Triage::OnCluster(Level::Hardware, check) if reuse::is_allowed(&check.verified, &check.options) => {
                check.recall(&check.stored().await?).await
            }
            Triage::OnCluster(..) | Triage::ToReview(..) => None,
        };
        Ok(Response::new(RecallResponse { result }))
    }

    async fn cancel_check(
        &self,
        request: Request<CancelCheckRequest>,
    ) -> Result<Response<CancelCheckResponse>, Status> {
        Ok(Response::new(CancelCheckResponse { usage: Some(self.leave(request.into_inner()).await?) }))
    }

    async fn inspect_image(
        &self,
        request: Request<InspectImageRequest>,
    ) -> Result<Response<InspectImageResponse>, Status> {
        self.inspect(request.into_inner()).await.map(Response::new)
    }

    async fn describe_cluster(
        &self,
        request: Request<DescribeClusterRequest>,
    ) -> Result<Response<DescribeClusterResponse>, Status> {
        let cluster = self.0.cluster.as_deref().ok_or_else(|| Status::failed_precondition("no cluster is named"))?;
        let busy = match request.get_ref().count_idle {
            true => Some(placement::busy_nodes(&cluster.namespace).await.map_err(|it| unavailable(explain(&it)))?),
            false => None,
        };
        describe(cluster, busy.as_ref()).await.map(Response::new)
    }
}

async fn describe(cluster: &Cluster, busy: Option<&Busy>) -> Result<DescribeClusterResponse, Status> {
    let (id, pools) = tokio::join!(cluster.id(), cluster.with_nodes(|nodes| cluster::pools(nodes, busy)));
    let cluster_id = id.map_err(|error| unavailable(explain(&error)))?.to_owned();
    Ok(DescribeClusterResponse { cluster_id, pools: pools.map_err(unavailable)? })
}

/// What is left to do for a request once all has been tried that creates nothing and asks no model.
enum Triage {
    Decided(Box<CheckResult>),
    ToReview(Arc<Verified>, Box<Review>),
    OnCluster(Level, Box<Check>),
}

impl Checker {
    async fn triage(&self, request: &Arc<CheckRequest>) -> Result<Triage, Status> {
        let decided = |verdict: &Verdict, fingerprint: &str| Ok(Triage::Decided(Box::new(unrun(verdict, fingerprint))));
        let level = convert::requested_level(request.level)?;
        let mut options = convert::options(request.options.as_ref())?;

        let mut checked = self.verify(request, &options).await?;
        if matches!(&checked, Err(Rejection::Refused(refusal)) if refusal.wants_pools) {
            options.choices.pools = self.pools().await?;
            checked = self.verify(request, &options).await?;
        }
        let (source, verified, subject) = match checked {
            Ok(checked) => checked,
            Err(Rejection::Refused(refusal)) => return Err(refused(refusal)),
            Err(Rejection::Judged(verdict)) => return decided(&verdict, ""),
        };
        let review = match self.need(request, &verified, subject).await? {
            Need::Nothing => None,
            Need::Review(review) => Some(review),
            Need::Reviewer => {
                let verdict = not_reviewed(Level::Static, "no model is named");
                return decided(&verdict, &verified.preflight.fingerprint);
            }
        };
        // What is to be reviewed must show its own work.
        options.no_reuse |= review.is_some();
        if level == Level::Static {
            return match review {
                Some(review) => Ok(Triage::ToReview(verified, review)),
                None => decided(&verified.verdict, &verified.preflight.fingerprint),
            };
        }

        let no_cluster =
            || status::invalid("this level needs a cluster, and the server names none; ask for the static level");
        let cluster = self.0.cluster.clone().ok_or_else(no_cluster)?;
        if let Some(refusal) = verified.forbidden.clone() {
            return Err(refused(refusal));
        }
        let name = objects::run_name(&request.derivation_id, request.attempt);
        let derivation_id = request.derivation_id.clone();
        let check = Check { checker: self.clone(), cluster, derivation_id, name, source, verified, options, review };
        if level == Level::Hardware && check.options.reuse_only {
            return match check.recall(&check.stored().await?).await {
                Some(result) => Ok(Triage::Decided(Box::new(result))),
                None => decided(&Cause::NoFreshPass.verdict(Level::Static, ""), check.fingerprint()),
            };
        }
        Ok(Triage::OnCluster(level, Box::new(check)))
    }

    /// Holds the candidate to the invariants, off the async threads. Gives the source's title too and, for a
    /// model's recipe, the program that it would be learned for.
    async fn verify(
        &self,
        request: &Arc<CheckRequest>,
        options: &RunOptions,
    ) -> Result<Result<(String, Arc<Verified>, Option<RecipeSubject>), Rejection>, Status> {
        let (checker, request, options) = (self.clone(), Arc::clone(request), options.clone());
        let verified = tokio::task::spawn_blocking(move || {
            let source =
                Source::read(&request.source_manifest, options.workload.as_deref()).map_err(Rejection::Refused)?;
            let verified =
                preflight_core::verify(&source, &request.candidate_manifest, &checker.0.operator, &options.choices)?;
            let brief = verified.model_written.then(|| authored::brief(&source, &checker.0.operator, &options.choices));
            let subject = brief
                .and_then(Result::ok)
                .flatten()
                .map(|it| RecipeSubject { image: it.repository, program: it.program });
            Ok((source.title(), verified, subject))
        });
        verified.await.map_err(|error| Status::internal(format!("the invariants broke down: {error}")))
    }

    /// The cluster's pools or, only where no cluster is named, those that stored preflights have run on.
    pub(crate) async fn pools(&self) -> Result<Vec<Pool>, Status> {
        let pools = match &self.0.cluster {
            Some(cluster) => describe(cluster, None).await?.pools,
            None => {
                let shapes = self.0.library.clone().list_shapes(ListShapesRequest {}).await?.into_inner().shapes;
                shapes.into_iter().map(convert::pool_of).collect()
            }
        };
        Ok(pools.iter().map(convert::from_pool).collect())
    }
}
