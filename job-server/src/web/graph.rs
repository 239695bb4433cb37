//! Lays a pipeline out for drawing. Each open composite is laid out alone, and is then one box among
//! its siblings, so that unfolding it rearranges little else.

use std::collections::{BTreeSet, HashMap, HashSet};

use dagre::graph::Graph;
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};
use serde::Serialize;
use tonic::Status;

use crate::status::Outline;

const BOX: (f64, f64) = (230.0, 54.0);
const COMFORTABLE_WIDTH: f64 = 1300.0;
const GAP: f64 = 20.0;
const RANK_GAP: f64 = 34.0;
const PADDING: f64 = 12.0;
const TITLE_HEIGHT: f64 = 34.0;
/// Layout takes more than linear time, and recurses along the longest path.
const MOST_SIBLINGS: usize = 1000;
const STACK_BYTES: usize = 256 << 20;

/// Pairs of parts.
type Links = BTreeSet<(usize, usize)>;

#[derive(Clone, Default, Serialize)]
pub struct Drawing {
    width: f64,
    height: f64,
    boxes: Vec<Placed>,
    edges: Vec<Vec<(f64, f64)>>,
}

#[derive(Clone, Serialize)]
struct Placed {
    /// An index into the status's transforms.
    transform: usize,
    label: String,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    /// The parts of an open composite, placed from its own corner.
    inside: Option<Drawing>,
}

pub fn draw(outline: &Outline, open: &HashSet<usize>) -> Result<Drawing, Status> {
    let drawn = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let painter = Painter { outline, open, links: links(outline) };
        thread.spawn_scoped(scope, move || painter.draw(0, PADDING)).map(|thread| thread.join())
    });
    drawn?.map_err(|_| Status::internal("The graph cannot be laid out."))?
}

/// For each composite, the pairs of its parts between which data flows.
fn links(outline: &Outline) -> HashMap<usize, Links> {
    let leaves = || outline.parts.iter().enumerate().filter(|(_, part)| part.children.is_empty());
    let producers: HashMap<_, _> = leaves()
        .flat_map(|(index, part)| {
            part.outputs.iter().filter(|id| !part.inputs.contains(id)).map(move |id| (id, index))
        })
        .collect();
    let path = |part| outline.lineage(part).collect::<Vec<_>>().into_iter().rev();
    let mut links = HashMap::<_, BTreeSet<_>>::new();
    for (consumer, part) in leaves() {
        for producer in part.inputs.iter().filter_map(|id| producers.get(id)) {
            if let Some((from, to)) = path(*producer).zip(path(consumer)).find(|(from, to)| from != to) {
                links.entry(outline.parts[from].parent).or_default().insert((from, to));
            }
        }
    }
    links
}

struct Painter<'a> {
    outline: &'a Outline,
    open: &'a HashSet<usize>,
    links: HashMap<usize, Links>,
}

impl Painter<'_> {
    fn draw(&self, composite: usize, top: f64) -> Result<Drawing, Status> {
        let children = &self.outline.parts[composite].children;
        if children.len() > MOST_SIBLINGS {
            return Err(Status::invalid_argument(format!(
                "{} transforms are side by side, and the graph shows at most {MOST_SIBLINGS}.",
                children.len()
            )));
        }
        let mut boxes = Vec::new();
        for &part in children {
            let is_open = self.open.contains(&(part - 1)) && !self.outline.parts[part].children.is_empty();
            let inside = is_open.then(|| self.draw(part, TITLE_HEIGHT)).transpose()?;
            let (width, height) = inside.as_ref().map_or(BOX, |inside| (inside.width, inside.height));
            let label = self.outline.label(part).into();
            boxes.push(Placed { transform: part - 1, label, x: 0.0, y: 0.0, width, height, inside });
        }
        let no_links = BTreeSet::new();
        let arrange = |direction| {
            arrange(boxes.clone(), self.links.get(&composite).unwrap_or(&no_links), top, direction)
        };
        // Scrolling down is easier than sideways, so many branches are stacked.
        let down = arrange(RankDir::TB);
        let across = (down.width > COMFORTABLE_WIDTH.max(down.height)).then(|| arrange(RankDir::LR));
        Ok(across.filter(|across| across.width < down.width).unwrap_or(down))
    }
}

fn arrange(mut boxes: Vec<Placed>, links: &Links, top: f64, rankdir: RankDir) -> Drawing {
    if boxes.is_empty() {
        return Drawing::default();
    }
    let mut graph = Graph::<NodeLabel, EdgeLabel>::new();
    let name = |placed: &Placed| (placed.transform + 1).to_string();
    for placed in &boxes {
        graph.set_node(
            name(placed),
            Some(NodeLabel { width: placed.width, height: placed.height, ..NodeLabel::default() }),
        );
    }
    for (from, to) in links {
        graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
    }
    let options = LayoutOptions {
        rankdir,
        nodesep: GAP,
        ranksep: RANK_GAP,
        tie_keep_first: true,
        ..LayoutOptions::default()
    };
    dagre::layout(&mut graph, Some(options));

    for placed in &mut boxes {
        let (x, y) = graph.node(&name(placed)).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
        (placed.x, placed.y) = (x - placed.width / 2.0 + PADDING, y - placed.height / 2.0 + top);
    }
    // Edges leave and enter at the middle of a side, or a wide fan would pass behind other boxes.
    let port = |part: &usize, outwards: f64| {
        let node = graph.node(&part.to_string())?;
        let (x, y) = node.x.zip(node.y)?;
        Some(match rankdir {
            RankDir::LR => (x + outwards * node.width / 2.0, y),
            _ => (x, y + outwards * node.height / 2.0),
        })
    };
    let route = |(from, to): &(usize, usize)| {
        let [_, bends @ .., _] = &graph.edge(&from.to_string(), &to.to_string(), None)?.points[..] else {
            return None;
        };
        let points = [port(from, 1.0)?]
            .into_iter()
            .chain(bends.iter().map(|bend| (bend.x, bend.y)))
            .chain(port(to, -1.0));
        Some(points.map(|(x, y)| (x + PADDING, y + top)).collect())
    };
    let edges: Vec<Vec<_>> = links.iter().filter_map(route).collect();
    let corners = boxes.iter().map(|placed| (placed.x + placed.width, placed.y + placed.height));
    let (right, bottom) = corners
        .chain(edges.iter().flatten().copied())
        .fold((0.0, 0.0), |far, (x, y)| (x.max(far.0), y.max(far.1)));
    Drawing { width: right + PADDING, height: bottom + PADDING, boxes, edges }
}
