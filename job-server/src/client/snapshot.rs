//! `gantry snapshot`.

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use gantry_proto::api::snapshots_client::SnapshotsClient;
use gantry_proto::api::{ListRequest, Snapshot, TakeRequest};

use super::Server;

#[derive(clap::Args)]
pub struct Flags {
    /// The id of a running job. Without one, this lists the snapshots.
    job: Option<String>,

    /// Delete a snapshot instead.
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "job")]
    delete: Option<String>,

    #[command(flatten)]
    server: Server,
}

pub async fn run(Flags { job, delete, server }: Flags) -> Result<()> {
    let mut client = SnapshotsClient::new(server.connect().await?);
    let reason = |status: tonic::Status| anyhow!("{}", status.message());
    match (job, delete) {
        (Some(job), _) => {
            println!("{}", client.take(TakeRequest { job }).await.map_err(reason)?.get_ref().id)
        }
        (None, Some(id)) => drop(client.delete(Snapshot { id, ..Default::default() }).await.map_err(reason)?),
        (None, None) => {
            for Snapshot { id, taken, bytes } in
                client.list(ListRequest {}).await.map_err(reason)?.into_inner().snapshots
            {
                println!("{id}\t{taken}\t{}", ByteSize(bytes));
            }
        }
    }
    Ok(())
}
