use std::fmt;

use super::{Node, NodeKind, Plan};

impl Node {
    pub fn kind_name(&self) -> &'static str {
        match &self.kind {
            NodeKind::Impulse => "impulse",
            NodeKind::Scripted => "test stream",
            NodeKind::Group(_) => "group",
            NodeKind::View => "side input",
            NodeKind::Stage(_) if self.stateful().is_some() => "stateful stage",
            NodeKind::Stage(_) if self.splittable().is_some() => "splittable stage",
            NodeKind::Stage(_) => "stage",
        }
    }
}

/// One line for each node, with the transforms of a stage below it.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, node) in self.nodes.iter().enumerate() {
            let of = if matches!(node.kind, NodeKind::View) { " of" } else { "" };
            write!(f, "{index}: {}{of} {}", node.kind_name(), node.name)?;
            node.producers.iter().try_for_each(|producer| write!(f, " <- {}", producer.0))?;
            node.side_inputs().iter().try_for_each(|side| write!(f, " (reads {})", side.view.0))?;
            writeln!(f)?;
            for transform in node.as_stage().map_or(&[][..], |stage| &stage.transforms[1..]) {
                writeln!(f, "     {transform}")?;
            }
        }
        Ok(())
    }
}
