//! One binary that submits its pipeline, serves its transforms, and is their worker.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::expansion::service;
use crate::expansion::transform::Provider;
use crate::pipeline::graph::Graph;
use crate::pipeline::{Catalog, Origin, Recipe};
use crate::worker::launch;
use crate::{JobResult, Pipeline, RunOptions, SchemaTransform, submit};

type Build = dyn Fn(&Pipeline, &[u8]) -> Result<()> + Send + Sync;

/// A pipeline without the type of its arguments, which are in MessagePack.
#[derive(Clone)]
struct Main {
    add_flags: fn(Command) -> Command,
    read_flags: fn(&ArgMatches) -> Result<Bytes>,
    build: Arc<Build>,
}

/// The `main` of a program whose code can run in other processes and containers.
///
/// Closures are not serialized. A worker is this same program, and calls the function that builds the
/// pipeline with the submitter's arguments. So that function must build the same pipeline each time:
/// whatever it takes from the clock, the environment or local files belongs in its arguments.
///
/// ```
/// use gantry_sdk::{Pipeline, Program, Result};
///
/// #[derive(clap::Args, serde::Serialize, serde::Deserialize)]
/// struct Arguments {
///     #[arg(long, default_value_t = 10)]
///     factor: i64,
/// }
///
/// fn build(pipeline: &Pipeline, Arguments { factor }: Arguments) -> Result<()> {
///     pipeline.create([1, 2]).map(move |number| number * factor).assert_unordered_eq([factor, 2 * factor]);
///     Ok(())
/// }
///
/// Program::new().pipeline(build).run()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Program {
    main: Option<Main>,
    providers: Vec<&'static Provider>,
}

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    /// The pipeline to submit. The command line has the flags of `A` and of [`RunOptions`].
    pub fn pipeline<A: Args + Serialize + DeserializeOwned>(
        self,
        build: impl Fn(&Pipeline, A) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let main = Main {
            add_flags: A::augment_args,
            read_flags: |matches| Ok(rmp_serde::to_vec_named(&A::from_arg_matches(matches)?)?.into()),
            build: Arc::new(move |pipeline, arguments| build(pipeline, rmp_serde::from_slice(arguments)?)),
        };
        Self { main: Some(main), ..self }
    }

    /// A transform to offer under the command `expansion-service`.
    pub fn transform<T: SchemaTransform>(mut self) -> Self {
        self.providers.push(Provider::of::<T>());
        self
    }

    /// Does what the command line says. As a worker or an expansion service, it returns only an error.
    pub fn run(self) -> Result<JobResult> {
        if launch::is_started_by_runner() {
            launch::work(self.catalog())?;
            std::process::exit(0);
        }
        let matches = self.command().get_matches();
        if let Some((_, flags)) = matches.subcommand() {
            service::serve(service::Flags::from_arg_matches(flags)?, self.providers.clone(), self.catalog())?;
            bail!("the expansion service has stopped");
        }
        let main = self.main.context("this program has neither a pipeline nor a transform")?;
        let arguments = (main.read_flags)(&matches)?;
        let pipeline =
            Pipeline::of(Graph::new(Recipe::here(Origin::Main { arguments: arguments.clone() }), "rust"));
        (main.build)(&pipeline, &arguments)?;
        submit::run(&pipeline.graph(), &RunOptions::from_arg_matches(&matches)?, true)
    }

    fn command(&self) -> Command {
        let command =
            Command::new("pipeline").subcommands((!self.providers.is_empty()).then(service::Flags::command));
        match &self.main {
            Some(main) => RunOptions::augment_args((main.add_flags)(command).next_help_heading("Runner"))
                .args_conflicts_with_subcommands(true),
            None => command.arg_required_else_help(true),
        }
    }

    fn catalog(self) -> Catalog {
        Catalog::building(move |pipeline, origin| match (origin, &self.main) {
            (Origin::Main { arguments }, Some(main)) => (main.build)(pipeline, arguments),
            (Origin::Transform { identifier, configuration }, _) => {
                Provider::find(&self.providers, identifier)?.expand(pipeline, configuration, None).map(drop)
            }
            _ => bail!("this program did not make the pipeline"),
        })
    }
}
