//! Greedy fusion: a step joins the stage that makes its input, or one that already reads it,
//! unless it needs that input stored, keyed or held back.

use std::collections::{HashMap, HashSet};

use gantry_proto::urn::transform as urn;

use super::leaves::{Graph, Role, Step};
use super::{Pins, Sdk, order, refuse, within};
use crate::Result;

/// Nested Flattens can list a collection exponentially often.
const MOST_UNION_INPUTS: usize = 100_000;
/// Each fused step calls the next, and Python runs out of stack at about 200.
const LONGEST_PYTHON_CHAIN: usize = 100;

#[derive(Debug)]
pub enum Kind {
    Impulse,
    Scripted {
        tag: String,
    },
    Group,
    /// `views` has one entry for each side input of the steps, in order.
    Stage {
        views: Vec<usize>,
    },
    View,
}

/// A node, before coders and descriptors are worked out.
#[derive(Debug)]
pub struct Draft {
    pub kind: Kind,
    pub steps: Vec<Step>,
    /// The collection that it reads or, for a source, writes.
    pub collection: String,
    /// The drafts that feed it and the collections that they write, with Flattens seen through.
    pub feeds: Vec<(usize, String)>,
    pub needs_stable_input: bool,
}

impl Draft {
    fn dependencies(&self) -> Vec<usize> {
        let views = if let Kind::Stage { views } = &self.kind { &views[..] } else { &[] };
        self.feeds.iter().map(|(producer, _)| producer).chain(views).copied().collect()
    }
}

/// Returns drafts with producers before consumers.
pub fn fuse(graph: &Graph, pins: &Pins) -> Result<Vec<Draft>> {
    let mut fuser = Fuser {
        graph,
        pins,
        stable: HashSet::new(),
        drafts: Vec::new(),
        feeds: HashMap::new(),
        readers: HashMap::new(),
        depths: HashMap::new(),
    };
    for step in &graph.steps {
        within(step.name(), fuser.add(step))?;
    }
    let dependencies: Vec<_> = fuser.drafts.iter().map(Draft::dependencies).collect();
    let order = order::topological(&dependencies)
        .or_else(|_| refuse("fusion made a cycle; this is a bug in Gantry"))?;
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, draft)| places[*draft] = place);
    let mut drafts: Vec<_> = places.iter().zip(fuser.drafts).collect();
    drafts.sort_by_key(|(place, _)| **place);
    let renumber = |(_, mut draft): (_, Draft)| {
        draft.feeds.iter_mut().for_each(|(producer, _)| *producer = places[*producer]);
        if let Kind::Stage { views } = &mut draft.kind {
            views.iter_mut().for_each(|view| *view = places[*view]);
        }
        draft
    };
    Ok(drafts.into_iter().map(renumber).collect())
}

struct Fuser<'a> {
    graph: &'a Graph,
    pins: &'a Pins,
    /// Collections that come, at least in part, from a reshuffle or a grouping.
    stable: HashSet<&'a String>,
    drafts: Vec<Draft>,
    feeds: HashMap<&'a str, Vec<(usize, String)>>,
    /// Stages that would share their input with another step.
    readers: HashMap<&'a str, Vec<usize>>,
    /// How many steps of its own stage lead to a collection.
    depths: HashMap<&'a str, usize>,
}

impl<'a> Fuser<'a> {
    fn add(&mut self, step: &'a Step) -> Result<()> {
        let is_stable = match step.role {
            Role::Union => {
                step.transform.urn() != urn::FLATTEN
                    || step.transform.inputs.values().any(|input| self.stable.contains(input))
            }
            role => role == Role::Group,
        };
        self.stable.extend(step.transform.outputs.values().filter(|_| is_stable));
        let draft = match step.role {
            Role::Union => {
                let feeds = step.transform.inputs.values().flat_map(|input| &self.feeds[input.as_str()]);
                let feeds: Vec<_> = feeds.take(MOST_UNION_INPUTS + 1).cloned().collect();
                if feeds.len() > MOST_UNION_INPUTS {
                    return refuse(format!("it flattens more than {MOST_UNION_INPUTS} collections"));
                }
                self.feeds.insert(step.only_output()?, feeds);
                return Ok(());
            }
            Role::TestStream => {
                for (tag, output) in &step.transform.outputs {
                    let draft = self.start(Kind::Scripted { tag: tag.clone() }, step, output);
                    self.feeds.insert(output, vec![(draft, output.clone())]);
                }
                return Ok(());
            }
            Role::Impulse => self.start(Kind::Impulse, step, step.only_output()?),
            Role::Group => self.start(Kind::Group, step, step.main_input()?.1),
            Role::Sdk | Role::LiftedCombine => self.add_to_stage(step)?,
        };
        self.feeds.extend(
            step.transform.outputs.values().map(|output| (output.as_str(), vec![(draft, output.clone())])),
        );
        Ok(())
    }

    fn start(&mut self, kind: Kind, step: &Step, collection: &str) -> usize {
        let feeds = self.feeds.get(collection).cloned().unwrap_or_default();
        let collection = collection.to_owned();
        let needs_stable_input = match kind {
            Kind::Stage { .. } => step.pardo.requires_stable_input || self.stable.contains(&collection),
            _ => matches!(kind, Kind::View),
        };
        self.drafts.push(Draft { kind, steps: vec![step.clone()], collection, feeds, needs_stable_input });
        self.drafts.len() - 1
    }

    fn add_to_stage(&mut self, step: &'a Step) -> Result<usize> {
        let input = step.main_input()?.1.as_str();
        let new_views: Vec<usize> =
            step.side_collections().map(|side| self.start(Kind::View, step, side)).collect();
        // A stage waits for all its side inputs. That costs nothing only if everything is batch.
        let waits_harmlessly =
            step.side_collections().all(|side| self.graph.is_batch(side) && self.graph.is_batch(input));
        let can_share = waits_harmlessly
            && !step.is_stateful()
            && !step.processes_restrictions()
            && !step.pardo.requires_stable_input;

        let producer =
            self.feeds[input].iter().filter(|(_, written)| written == input).map(|(producer, _)| producer);
        let pin = self.pins.get(step.name());
        let readers = self
            .readers
            .get(input)
            .into_iter()
            .flatten()
            .filter(|stage| self.pins.get(self.drafts[**stage].steps[0].name()) == pin);
        let depth = self.depths.get(input).copied().unwrap_or(0);
        let is_too_deep = depth >= LONGEST_PYTHON_CHAIN
            && Sdk::of(self.graph.environments.get(&step.transform.environment_id)) == Sdk::Python;
        let mut candidates = producer.filter(|_| pin.is_none() && !is_too_deep).chain(readers).copied();
        let stage = match candidates.find(|stage| can_share && self.can_join(*stage, step, &new_views)) {
            Some(stage) => {
                self.drafts[stage].steps.push(step.clone());
                stage
            }
            None => {
                let stage = self.start(Kind::Stage { views: Vec::new() }, step, input);
                self.readers.entry(input).or_default().extend(can_share.then_some(stage));
                stage
            }
        };
        let depth = if self.drafts[stage].collection == input { 1 } else { depth + 1 };
        self.depths.extend(step.transform.outputs.values().map(|output| (output.as_str(), depth)));
        if let Kind::Stage { views } = &mut self.drafts[stage].kind {
            views.extend(new_views);
        }
        Ok(stage)
    }

    fn can_join(&self, stage: usize, step: &Step, views: &[usize]) -> bool {
        let environment = |step: &Step| self.graph.environments.get(&step.transform.environment_id);
        matches!(self.drafts[stage].kind, Kind::Stage { .. })
            && environment(&self.drafts[stage].steps[0]) == environment(step)
            && !self.any_depends_on(views, stage)
    }

    fn any_depends_on(&self, drafts: &[usize], upstream: usize) -> bool {
        let (mut unvisited, mut seen) = (drafts.to_vec(), HashSet::new());
        while let Some(draft) = unvisited.pop() {
            if draft == upstream {
                return true;
            }
            unvisited.extend(self.drafts[draft].dependencies().into_iter().filter(|next| seen.insert(*next)));
        }
        false
    }
}
