//! A pipeline as its author wrote it: transforms within composites.

use std::collections::{HashMap, HashSet};

use gantry_proto::pipeline::Pipeline;
use gantry_proto::urn::transform as urn;

/// The runner does these in its own way, so their parts would mislead.
const OPAQUE: [&str; 6] = [
    urn::COMBINE_PER_KEY,
    urn::FLATTEN,
    urn::GROUP_BY_KEY,
    urn::REDISTRIBUTE_ARBITRARILY,
    urn::REDISTRIBUTE_BY_KEY,
    urn::RESHUFFLE,
];

#[derive(Default)]
pub struct Part {
    pub name: String,
    pub parent: usize,
    pub children: Vec<usize>,
    /// Collection ids.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

pub struct Outline {
    /// The first is the pipeline itself. A composite comes before its parts.
    pub parts: Vec<Part>,
    by_name: HashMap<String, usize>,
}

impl Outline {
    pub fn of(pipeline: &Pipeline) -> Self {
        let (mut parts, mut visited) = (vec![Part::default()], HashSet::new());
        let mut unvisited: Vec<_> = pipeline.root_transform_ids.iter().rev().map(|id| (0, id)).collect();
        while let Some((parent, id)) = unvisited.pop() {
            let transform = pipeline.components.as_ref().and_then(|all| all.transforms.get(id));
            let Some(transform) = transform.filter(|_| visited.insert(id)) else { continue };
            let inner = if OPAQUE.contains(&transform.urn()) { &[][..] } else { &transform.subtransforms };
            // Python wraps everything in a composite with no name of its own.
            let is_unnamed = transform.unique_name.is_empty() || transform.unique_name == *id;
            let is_wrapper =
                is_unnamed && !inner.is_empty() && std::slice::from_ref(id) == pipeline.root_transform_ids;
            let index = if is_wrapper { parent } else { parts.len() };
            unvisited.extend(inner.iter().rev().map(|child| (index, child)));
            if !is_wrapper {
                parts[parent].children.push(index);
                parts.push(Part {
                    name: if transform.unique_name.is_empty() { id } else { &transform.unique_name }.clone(),
                    parent,
                    children: Vec::new(),
                    inputs: transform.inputs.values().cloned().collect(),
                    outputs: transform.outputs.values().cloned().collect(),
                });
            }
        }
        let by_name =
            parts.iter().enumerate().skip(1).map(|(index, part)| (part.name.clone(), index)).collect();
        Self { parts, by_name }
    }

    /// The part that a planned step belongs to. The planner names what it adds after that part.
    pub fn owner(&self, step: &str) -> Option<usize> {
        std::iter::successors(Some(step), |name| Some(name.rsplit_once('/')?.0))
            .find_map(|name| self.by_name.get(name).copied())
    }

    /// A part, then each composite around it.
    pub fn lineage(&self, part: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(part), |part| Some(self.parts[*part].parent)).take_while(|part| *part != 0)
    }

    /// Its name without that of its composite.
    pub fn label(&self, part: usize) -> &str {
        let Part { name, parent, .. } = &self.parts[part];
        name.strip_prefix(&self.parts[*parent].name).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name)
    }
}
