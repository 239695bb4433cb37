//! Rust transforms that other SDKs call by name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use gantry_proto::expansion::SchemaTransformConfig;
use gantry_proto::pipeline::Schema;

use crate::coder::Coder;
use crate::{Data, PCollection, Pipeline};

/// A transform that Python, Java and Beam YAML can discover and call. The struct is its configuration.
///
/// ```
/// use gantry_sdk::{Call, Result, SchemaTransform};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Order {
///     item: String,
///     price: f64,
/// }
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Discount {
///     percent: f64,
/// }
///
/// impl SchemaTransform for Discount {
///     const IDENTIFIER: &str = "shop:discount:v1";
///     const DESCRIPTION: &str = "Lowers each price.";
///
///     fn expand(self, call: &mut Call) -> Result<()> {
///         let orders = call.input::<Order>("input")?;
///         let factor = 1.0 - self.percent / 100.0;
///         call.output("output", orders.map(move |order| Order { price: order.price * factor, ..order }))
///     }
/// }
///
/// // With `.run()`, the program takes the command `expansion-service`.
/// let program = gantry_sdk::Program::new().transform::<Discount>();
/// ```
pub trait SchemaTransform: Data {
    const IDENTIFIER: &str;
    const DESCRIPTION: &str;
    /// Empty for a source.
    const INPUTS: &[&str] = &["input"];
    const OUTPUTS: &[&str] = &["output"];

    /// This also runs on each worker, and must add the same transforms there.
    fn expand(self, call: &mut Call) -> Result<()>;
}

/// The collections of one use of a [`SchemaTransform`].
pub struct Call {
    pipeline: Pipeline,
    declared: &'static Provider,
    /// Absent on a worker.
    inputs: Option<BTreeMap<String, String>>,
    outputs: BTreeMap<String, String>,
}

impl Call {
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// Rows are matched to `T` by their fields' names. Other fields are ignored.
    pub fn input<T: Data>(&self, name: &str) -> Result<PCollection<T>> {
        ensure!(self.declared.inputs.contains(&name), "'{name}' is not among its INPUTS");
        let given = self.inputs.as_ref().map(|inputs| {
            // SDKs differ in what they call an only input.
            let only =
                inputs.values().next().filter(|_| inputs.len() == 1 && self.declared.inputs.len() == 1);
            only.or(inputs.get(name))
                .with_context(|| format!("it needs the input '{name}', but was given {:?}", inputs.keys()))
        });
        super::adopt(&self.pipeline, given.transpose()?, &format!("Read[{name}]"))
            .with_context(|| format!("in the input '{name}'"))
    }

    pub fn output<T: Data>(&mut self, name: &str, collection: PCollection<T>) -> Result<()> {
        ensure!(self.declared.outputs.contains(&name), "'{name}' is not among its OUTPUTS");
        // The caller's runner may need Rust to encode the elements again, which takes a step that has their type.
        self.outputs.insert(name.into(), collection.recoded(&format!("Write[{name}]")).id);
        Ok(())
    }
}

/// A [`SchemaTransform`] without its type. Configurations are in MessagePack.
pub(crate) struct Provider {
    pub identifier: &'static str,
    description: &'static str,
    inputs: &'static [&'static str],
    outputs: &'static [&'static str],
    schema: fn() -> Result<Schema>,
    read_row: fn(&Coder, &[u8]) -> Result<Vec<u8>>,
    expand: fn(&[u8], &mut Call) -> Result<()>,
}

impl Provider {
    pub fn of<T: SchemaTransform>() -> &'static Self {
        const {
            &Self {
                identifier: T::IDENTIFIER,
                description: T::DESCRIPTION,
                inputs: T::INPUTS,
                outputs: T::OUTPUTS,
                schema: Coder::schema_of::<T>,
                read_row: |coder, mut row| Ok(rmp_serde::to_vec_named(&coder.decode::<T>(&mut row)?)?),
                expand: |configuration, call| rmp_serde::from_slice::<T>(configuration)?.expand(call),
            }
        }
    }

    pub fn find(providers: &[&'static Self], identifier: &str) -> Result<&'static Self> {
        providers.iter().copied().find(|provider| provider.identifier == identifier).with_context(|| {
            let known: Vec<_> = providers.iter().map(|provider| provider.identifier).collect();
            format!("this program has no transform '{identifier}', only {known:?}")
        })
    }

    pub fn describe(&self) -> Result<SchemaTransformConfig> {
        Ok(SchemaTransformConfig {
            config_schema: Some((self.schema)()?),
            input_pcollection_names: self.inputs.iter().map(ToString::to_string).collect(),
            output_pcollection_names: self.outputs.iter().map(ToString::to_string).collect(),
            description: self.description.into(),
        })
    }

    /// Reads a caller's configuration, which has the caller's schema.
    pub fn configure(&self, schema: &Schema, row: &[u8]) -> Result<Bytes> {
        let known: Vec<_> = (self.schema)()?.fields.into_iter().map(|field| field.name).collect();
        if let Some(unknown) = schema.fields.iter().find(|field| !known.contains(&field.name)) {
            bail!("it has no setting `{}`, only {known:?}", unknown.name);
        }
        Ok((self.read_row)(&Coder::from_schema(schema), row).context("its configuration is wrong")?.into())
    }

    /// Returns the outputs.
    pub fn expand(
        &'static self,
        pipeline: &Pipeline,
        configuration: &[u8],
        inputs: Option<BTreeMap<String, String>>,
    ) -> Result<BTreeMap<String, String>> {
        let given = inputs.as_ref().map_or(0, BTreeMap::len);
        ensure!(given <= self.inputs.len(), "it takes the inputs {:?}, but was given {given}", self.inputs);
        let mut call = Call { pipeline: pipeline.clone(), declared: self, inputs, outputs: BTreeMap::new() };
        (self.expand)(configuration, &mut call)?;
        Ok(call.outputs)
    }
}
