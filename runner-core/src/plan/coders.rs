//! Rewrites coders so that the runner can skip every value that crosses the data plane.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use gantry_proto::{pipeline as pb, urn::coder as urn};

use super::refuse;
use crate::Result;
use crate::coder::{ElementCoder, Shape, WindowCoder};

/// Also stops a coder that contains itself.
const DEEPEST_NESTING: usize = 100;

type Content = (String, Bytes, Vec<String>);

/// The pipeline's coders, and those added for it. Existing definitions never change, because
/// unrelated collections share them.
pub struct Coders {
    pub by_id: BTreeMap<String, pb::Coder>,
    by_content: HashMap<Content, String>,
    /// The canonical id and the wire id of each coder seen so far.
    resolved: HashMap<String, (String, String)>,
}

impl Coders {
    pub fn new(by_id: BTreeMap<String, pb::Coder>) -> Self {
        Self { by_id, by_content: HashMap::new(), resolved: HashMap::new() }
    }

    pub fn get(&self, id: &str) -> Result<&pb::Coder> {
        self.by_id.get(id).map_or_else(|| refuse(format!("coder '{id}' is not defined")), Ok)
    }

    pub fn add(&mut self, urn: &str, components: &[&str]) -> String {
        self.intern((urn.into(), Bytes::new(), components.iter().map(|id| id.to_string()).collect()))
    }

    pub fn intern(&mut self, content: Content) -> String {
        let id = self.by_content.entry(content).or_insert_with_key(|(urn, payload, components)| {
            let id = format!("gantry:coder:{}", self.by_id.len());
            let spec = Some(pb::FunctionSpec::new(urn, payload.clone()));
            self.by_id.insert(id.clone(), pb::Coder { spec, component_coder_ids: components.clone() });
            id
        });
        id.clone()
    }

    /// The key and value coders, if this is a pair.
    pub fn pair(&self, id: &str) -> Result<Option<(String, String)>> {
        let coder = self.get(id)?;
        Ok(match (coder.urn(), &coder.component_coder_ids[..]) {
            (urn::KV, [key, value]) => Some((key.clone(), value.clone())),
            _ => None,
        })
    }

    /// The coder to use on the wire. Two coders write the same bytes if they get the same id here.
    pub fn wire(&mut self, id: &str) -> Result<String> {
        Ok(self.resolve(id, 0)?.1)
    }

    fn resolve(&mut self, id: &str, depth: usize) -> Result<(String, String)> {
        if let Some(known) = self.resolved.get(id) {
            return Ok(known.clone());
        }
        if depth > DEEPEST_NESTING {
            return refuse(format!(
                "coder '{id}' contains itself, or is nested more than {DEEPEST_NESTING} deep"
            ));
        }
        let coder = self.get(id)?.clone();
        let pb::FunctionSpec { urn, payload } = coder.spec.unwrap_or_default();
        let components = coder.component_coder_ids.iter().map(|component| self.resolve(component, depth + 1));
        let (canonical_parts, wire_parts): (Vec<_>, Vec<_>) = components.collect::<Result<_>>()?;
        let content = (urn.clone(), payload.clone(), canonical_parts);
        let canonical = self.by_content.entry(content).or_insert_with(|| id.into()).clone();
        let wire = match (urn.as_str(), wire_parts.len()) {
            (urn::BYTES | urn::STRING_UTF8 | urn::VARINT | urn::BOOL | urn::DOUBLE, 0)
            | (urn::GLOBAL_WINDOW | urn::INTERVAL_WINDOW, 0)
            | (urn::LENGTH_PREFIX, 1) => canonical.clone(),
            (urn::KV, 2) | (urn::ITERABLE | urn::NULLABLE | urn::SHARDED_KEY, 1) => {
                self.intern((urn, payload, wire_parts))
            }
            // Its continuation tokens would outlive the bundle that can resolve them.
            (urn::STATE_BACKED_ITERABLE, 1) => self.add(urn::ITERABLE, &[&wire_parts[0]]),
            _ => self.add(urn::LENGTH_PREFIX, &[&canonical]),
        };
        self.resolved.insert(id.into(), (canonical.clone(), wire.clone()));
        Ok((canonical, wire))
    }

    /// The wire coder for a window, which always shows the window's end.
    pub fn wire_window(&mut self, id: &str) -> Result<(String, WindowCoder)> {
        let coder = self.get(id)?.clone();
        let inner = match (coder.urn(), &coder.component_coder_ids[..]) {
            (urn::GLOBAL_WINDOW, []) => return Ok((self.wire(id)?, WindowCoder::Global)),
            (urn::INTERVAL_WINDOW, []) => return Ok((self.wire(id)?, WindowCoder::Interval)),
            (urn::CUSTOM_WINDOW, [inner]) => inner,
            _ => id,
        };
        let prefixed = self.prefixed(inner)?;
        Ok((self.add(urn::CUSTOM_WINDOW, &[&prefixed]), WindowCoder::Custom))
    }

    fn prefixed(&mut self, id: &str) -> Result<String> {
        let (canonical, _) = self.resolve(id, 0)?;
        let is_prefixed = self.get(id)?.urn() == urn::LENGTH_PREFIX;
        Ok(if is_prefixed { canonical } else { self.add(urn::LENGTH_PREFIX, &[&canonical]) })
    }

    /// How to skip a coder's values just as it writes them, if the runner knows it throughout.
    pub fn shape(&self, id: &str) -> Option<Shape> {
        self.shape_within(id, &mut 10_000, DEEPEST_NESTING + 2)
    }

    /// `parts` bounds the size of the result, which shared components can make exponential.
    fn shape_within(&self, id: &str, parts: &mut usize, depth: usize) -> Option<Shape> {
        *parts = parts.checked_sub(1)?;
        let coder = self.by_id.get(id)?;
        let mut component = |index: usize| {
            self.shape_within(coder.component_coder_ids.get(index)?, parts, depth.checked_sub(1)?)
        };
        Some(match coder.urn() {
            urn::BYTES | urn::STRING_UTF8 | urn::LENGTH_PREFIX => Shape::Prefixed,
            urn::VARINT => Shape::Varint,
            urn::BOOL => Shape::Fixed(1),
            urn::DOUBLE => Shape::Fixed(8),
            urn::GLOBAL_WINDOW => Shape::Fixed(0),
            urn::INTERVAL_WINDOW => Shape::pair(Shape::Fixed(8), Shape::Varint),
            urn::CUSTOM_WINDOW => Shape::pair(Shape::Fixed(8), component(0)?),
            urn::KV => Shape::pair(component(0)?, component(1)?),
            urn::SHARDED_KEY => Shape::pair(Shape::Prefixed, component(0)?),
            urn::NULLABLE => Shape::Nullable(Box::new(component(0)?)),
            urn::ITERABLE | urn::STATE_BACKED_ITERABLE => Shape::Iterable(Box::new(component(0)?)),
            _ => return None,
        })
    }

    pub fn element_coder(&mut self, id: &str, window_id: &str) -> Result<ElementCoder> {
        let wire = self.wire(id)?;
        let shape = self
            .shape(&wire)
            .map_or_else(|| refuse(format!("coder '{id}' has more than 10000 parts")), Ok)?;
        Ok(ElementCoder::new(self.wire_window(window_id)?.1, shape))
    }
}
