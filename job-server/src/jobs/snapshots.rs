//! The gRPC methods behind `gantry snapshot`.

use gantry_proto::api::snapshots_server::Snapshots;
use gantry_proto::api::{ListRequest, ListResponse, Snapshot, TakeRequest};
use tonic::{Request, Response, Status};

use super::service::{Reply, Service, refusal};

#[tonic::async_trait]
impl Snapshots for Service {
    async fn take(&self, request: Request<TakeRequest>) -> Reply<Snapshot> {
        let (job, registry) = (self.registry.get(&request.get_ref().job)?, self.registry.clone());
        if !registry.folder.is_durable {
            return Err(Status::failed_precondition("a private server takes no checkpoints"));
        }
        // It starts among the jobs, where a folder without a record is removed at the next start.
        let draft = registry.folder.job_folder(&format!("snapshot-{}", &crate::secret()[..12]));
        let take = tokio::spawn(async move {
            let taking = async {
                draft.create()?;
                job.copy_checkpoint(draft.path.clone(), None).await?;
                registry.folder.snapshots.keep(&draft)?;
                Ok(registry.folder.snapshots.find(&draft.id)?.0)
            };
            taking.await.inspect_err(|_| drop(draft.remove()))
        });
        take.await.map_err(|error| Status::internal(error.to_string()))?.map(Response::new).map_err(refusal)
    }

    async fn list(&self, _: Request<ListRequest>) -> Reply<ListResponse> {
        Ok(Response::new(ListResponse { snapshots: self.registry.folder.snapshots.list()? }))
    }

    async fn delete(&self, request: Request<Snapshot>) -> Reply<Snapshot> {
        self.registry.folder.snapshots.delete(&request.get_ref().id).map(Response::new).map_err(refusal)
    }
}
