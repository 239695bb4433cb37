//! `gantry explain`.

use std::path::Path;

use anyhow::{Context, Result};
use gantry_core::plan::Plan;
use gantry_proto::status::Stage;

use super::output::line;
use super::{Common, Exit, run};
use crate::status::planned;

#[derive(clap::Args)]
pub struct Flags {
    /// A file with Beam's Pipeline message, which needs no server, or a job's id or name.
    #[arg(value_name = "FILE|JOB")]
    subject: String,

    /// Plan a file as if it were submitted with --streaming.
    #[arg(long)]
    streaming: bool,

    /// Print a graph for Graphviz.
    #[arg(long, conflicts_with = "json")]
    dot: bool,

    #[command(flatten)]
    common: Common,
}

pub async fn run(Flags { subject, streaming, dot, common }: Flags) -> Result<Exit> {
    let file = Path::new(&subject);
    let execution = if file.exists() || subject.contains('/') {
        planned::execution(&Plan::new(&run::read_pipeline(file)?, streaming)?)
    } else {
        let client = common.server.client().await;
        let mut client = client
            .with_context(|| format!("there is no file '{subject}', and no server to ask for such a job"))?;
        client.status(&subject, true).await?.execution.context("the job has no plan")?
    };
    let describe = if dot { as_dot } else { as_text };
    common.output.print(&execution.stages, |stages| describe(stages))?;
    Ok(Exit::Fine)
}

fn title(stage: &Stage) -> String {
    let language = stage.language.as_ref().map(|language| format!(" in {language}")).unwrap_or_default();
    format!("{}: {}{language}", stage.id, stage.kind)
}

fn as_text(stages: &[Stage]) -> String {
    let mut text = String::new();
    for stage in stages {
        text += &title(stage);
        for (ids, role) in [(&stage.inputs, "from"), (&stage.side_inputs, "reads")] {
            let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
            text.extend((!ids.is_empty()).then(|| format!(", {role} {}", ids.join(" and "))));
        }
        text.extend(stage.transforms.iter().map(|name| format!("\n    {}", line(name))).chain(["\n".into()]));
    }
    text
}

fn as_dot(stages: &[Stage]) -> String {
    // Graphviz reads backslash escapes and HTML entities in a label.
    let row =
        |text: &String| line(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;") + "\\l";
    let mut dot = "digraph plan {\n  node [shape=box, fontname=\"sans-serif\"];\n".to_owned();
    for stage in stages {
        let label: String = [&title(stage)].into_iter().chain(&stage.transforms).map(row).collect();
        let style = if stage.language.is_some() { "filled" } else { "rounded" };
        dot += &format!("  {} [label=\"{label}\", style={style}];\n", stage.id);
        for (ids, style) in [(&stage.inputs, "solid"), (&stage.side_inputs, "dashed")] {
            dot.extend(ids.iter().map(|from| format!("  {from} -> {} [style={style}];\n", stage.id)));
        }
    }
    dot + "}"
}
