//! `gantry run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gantry_proto::job as pb;
use gantry_proto::pipeline::{ArtifactFilePayload, ArtifactInformation, Pipeline};
use gantry_proto::urn;
use prost::Message;
use prost_types::value::Kind;
use prost_types::{ListValue, Struct, Value};

use super::{Common, Exit, progress, status};
use crate::artifacts::{Extent, offer};
use crate::serve::StopSignals;

#[derive(clap::Args)]
pub struct Flags {
    /// A file with Beam's Pipeline message, in binary.
    pipeline: PathBuf,

    /// A pipeline option, such as job_name=sales or streaming=true. May be repeated.
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = option)]
    option: Vec<(String, String)>,

    /// Print the job's id, and do not wait. Otherwise Ctrl-C cancels the job.
    #[arg(long, short)]
    detach: bool,

    #[command(flatten)]
    common: Common,
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it is not NAME=VALUE")
}

pub fn read_pipeline(file: &Path) -> Result<Pipeline> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let pipeline = Pipeline::decode(&bytes[..]).ok().filter(|pipeline| pipeline.components.is_some());
    pipeline.with_context(|| format!("{} is not Beam's Pipeline message in binary", file.display()))
}

fn as_struct(options: &[(String, String)]) -> Struct {
    let field = |(name, text): &(String, String)| {
        let value = match (name.as_str(), text.parse::<bool>()) {
            // The one list among Beam's common options.
            ("experiments", _) => {
                let all =
                    options.iter().filter(|other| other.0 == *name).map(|other| other.1.as_str().into());
                Kind::ListValue(ListValue { values: all.collect() }).into()
            }
            (_, Ok(flag)) => Value::from(flag),
            _ => text.as_str().into(),
        };
        (format!("beam:option:{name}:v1"), value)
    };
    Struct { fields: options.iter().map(field).collect() }
}

pub async fn run(Flags { pipeline: file, option, detach, common }: Flags) -> Result<Exit> {
    let pipeline = read_pipeline(&file)?;
    let environments = pipeline.components.iter().flat_map(|components| components.environments.values());
    let artifacts: Vec<_> = environments.flat_map(|environment| environment.dependencies.clone()).collect();
    let request = pb::PrepareJobRequest {
        pipeline: Some(pipeline),
        pipeline_options: Some(as_struct(&option)),
        job_name: file.file_stem().unwrap_or_default().to_string_lossy().into(),
    };
    let mut client = common.server.client().await?;
    let prepared = client.jobs.prepare(request).await?.into_inner();
    let locate =
        |wanted: &_| artifacts.contains(wanted).then(|| path_of(wanted).map(Extent::whole)).transpose();
    offer(client.channel.clone(), prepared.staging_session_token, locate).await?;
    let mut stop = StopSignals::new()?;
    let request = pb::RunJobRequest { preparation_id: prepared.preparation_id, ..Default::default() };
    let job_id = client.jobs.run(request).await?.into_inner().job_id;
    if detach {
        common.output.print(&client.status(&job_id, true).await?, |_| job_id.clone())?;
        return Ok(Exit::Fine);
    }
    let last = tokio::select! {
        last = progress::until_end(client.clone(), &job_id) => last?,
        () = stop.next() => {
            client.jobs.cancel(pb::CancelJobRequest { job_id: job_id.clone() }).await?;
            client.status(&job_id, true).await?
        }
    };
    status::print_ending(&last, common.output)
}

fn path_of(artifact: &ArtifactInformation) -> Result<PathBuf> {
    let kind = &artifact.type_urn;
    ensure!(
        kind == urn::artifact_type::FILE,
        "the pipeline has an artifact of type '{kind}', and only files can be staged"
    );
    Ok(ArtifactFilePayload::decode(artifact.type_payload.clone())?.path.into())
}
