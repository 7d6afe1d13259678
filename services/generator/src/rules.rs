//! Runs the core's rules, and finds the pools that they may ask for.

use std::sync::Arc;

use preflight_core::{
    Refusal,
    mask::mask,
    settings::{Choices, Operator},
};
use preflight_proto::v1::{DescribeClusterRequest, ListShapesRequest, Pool};
use preflight_rpc::{convert, status};
use tonic::{Code, Status};

use crate::Generator;

impl Generator {
    /// Applies `rules` off the async threads, and once more with the known pools if they want those.
    pub(crate) async fn apply<T, R>(&self, mut choices: Choices, rules: R) -> Result<T, Status>
    where
        T: Send + 'static,
        R: Fn(&Operator, &Choices) -> Result<T, Refusal> + Send + Sync + 'static,
    {
        let rules = Arc::new(rules);
        loop {
            let (config, rules, given) = (Arc::clone(&self.config), Arc::clone(&rules), choices.clone());
            let core = Arc::clone(&self.cores).acquire_owned().await;
            let applying = move || {
                let _core = core;
                rules(&config.operator, &given)
            };
            let applied = tokio::task::spawn_blocking(applying).await;
            let refusal = match applied.map_err(|error| Status::internal(format!("the rules broke down: {error}")))? {
                Ok(result) => return Ok(result),
                Err(refusal) => refusal,
            };
            if refusal.wants_pools && choices.pools.is_empty() {
                choices.pools = self.pools().await?.iter().map(convert::from_pool).collect();
                if !choices.pools.is_empty() {
                    continue;
                }
            }
            return Err(status::refused(Refusal { message: mask(&refusal.message).into_owned(), ..refusal }));
        }
    }

    /// The cluster's pools or, only where no cluster is named, those that stored preflights have run on.
    async fn pools(&self) -> Result<Vec<Pool>, Status> {
        match self.checker.clone().describe_cluster(DescribeClusterRequest::default()).await {
            Ok(cluster) => Ok(cluster.into_inner().pools),
            Err(status) if status.code() == Code::FailedPrecondition => {
                let shapes = self.library.clone().list_shapes(ListShapesRequest {}).await?.into_inner().shapes;
                Ok(shapes.into_iter().map(convert::pool_of).collect())
            }
            Err(status) => Err(status),
        }
    }
}
