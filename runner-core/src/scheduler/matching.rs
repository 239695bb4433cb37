//! Finds, for each node in a checkpoint, the nodes of a plan that take over its data.

use std::collections::{BTreeMap, HashMap};

use gantry_proto::stored::{self, Identity, identity::Kind};

use crate::plan::{NodeId, Pins, Plan, SEPARATOR};
use crate::store::Checkpoint;
use crate::{Error, Result};

/// Old names of transforms or composites, and their new ones. An empty one drops the data.
#[derive(Clone, Debug, Default)]
pub struct Renames(pub BTreeMap<String, String>);

impl Renames {
    fn apply(&self, name: &str) -> Option<String> {
        let renamed = |name: &str| {
            let mut ends = [name.len()].into_iter().chain(name.rmatch_indices('/').map(|(at, _)| at));
            match ends.find_map(|end| Some((self.0.get(&name[..end])?, &name[end..]))) {
                Some((new, rest)) => (!new.is_empty()).then(|| format!("{new}{rest}")),
                None => Some(name.to_owned()),
            }
        };
        Some(name.split(SEPARATOR).map(renamed).collect::<Option<Vec<_>>>()?.join(&SEPARATOR.to_string()))
    }

    fn names_of(&self, node: &stored::Node) -> Vec<String> {
        node.identity
            .iter()
            .flat_map(|identity| &identity.names)
            .filter_map(|name| self.apply(name))
            .collect()
    }

    /// The transforms whose input waits in the checkpoint, which a plan must not fuse away.
    pub fn pins(&self, checkpoint: &Checkpoint) -> Pins {
        let waiting =
            checkpoint.manifest.nodes.iter().enumerate().filter(|(_, node)| !node.inputs.is_empty());
        waiting
            .flat_map(|(index, node)| self.names_of(node).into_iter().map(move |name| (name, index)))
            .collect()
    }
}

pub fn refuse<T>(name: &str, reason: &str) -> Result<T> {
    Err(Error::Refused(match name.split_once(SEPARATOR) {
        Some((reader, producer)) => format!("the side input of '{reader}' from '{producer}' {reason}"),
        None => format!("transform '{name}' {reason}"),
    }))
}

fn holds_data(node: &stored::Node) -> bool {
    !(node.inputs.is_empty()
        && node.shards.is_empty()
        && node.windows.is_empty()
        && node.arrivals.is_empty()
        && node.emissions.is_empty())
}

/// For each node of the plan, the index of the stored node that it continues.
pub fn predecessors(plan: &Plan, checkpoint: &Checkpoint, renames: &Renames) -> Result<Vec<Option<usize>>> {
    let by_name: HashMap<&String, NodeId> =
        plan.ids().flat_map(|id| plan[id].identity.names.iter().map(move |name| (name, id))).collect();
    let mut predecessors = vec![None; plan.nodes.len()];
    for (index, node) in checkpoint.manifest.nodes.iter().enumerate() {
        let (old, names) = (node.identity.clone().unwrap_or_default(), renames.names_of(node));
        // Its watermarks follow from those before it.
        if old.kind() == Kind::Stateless && !holds_data(node) {
            continue;
        }
        let heirs: Vec<_> = names.iter().filter_map(|name| Some((name, *by_name.get(name)?))).collect();
        if let ([name, ..], [], true) = (&names[..], &heirs[..], holds_data(node)) {
            return refuse(
                name,
                "has data, but the pipeline no longer has it. Map it to its new name with --transform_name_mapping, or to \"\" to drop the data",
            );
        }
        for (name, heir) in heirs {
            match difference(&old, &plan[heir].identity) {
                Some(difference) if holds_data(node) => {
                    return refuse(name, &format!("cannot keep its data: {difference}"));
                }
                Some(_) => {}
                None if predecessors[heir.0].replace(index).is_some_and(|other| other != index) => {
                    return refuse(name, "would take over the data of two transforms");
                }
                None => {}
            }
        }
    }
    Ok(predecessors)
}

fn difference(old: &Identity, new: &Identity) -> Option<String> {
    let kind = |identity: &Identity| identity.kind().as_str_name().to_lowercase().replace('_', " ");
    let changed_state = old
        .state_coders
        .iter()
        .find(|(name, coder)| new.state_coders.get(*name).is_some_and(|new| new != *coder));
    let changed_timer = old.timers.iter().find(|(name, domain)| new.timers.get(*name) != Some(domain));
    if old.kind != new.kind {
        Some(format!("its kind has changed from {} to {}", kind(old), kind(new)))
    } else if old.coder != new.coder {
        Some("the coder of its input or its windows has changed".into())
    } else if old.trigger_slots != new.trigger_slots {
        Some("its trigger has another structure".into())
    } else if let Some((name, _)) = changed_state {
        Some(format!("the coder of its state '{name}' has changed"))
    } else {
        changed_timer.map(|(name, _)| format!("its timer '{name}' is gone, or is in the other time domain"))
    }
}
