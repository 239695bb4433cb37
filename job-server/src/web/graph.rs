//! Lays a pipeline out for drawing. Each open composite is laid out alone, and is then one box among
//! its siblings, so that unfolding it rearranges little else.

use std::collections::{BTreeSet, HashMap, HashSet};

use dagre::graph::Graph;
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use serde::Serialize;
use tonic::Status;

use crate::status::Outline;

const BOX: (f64, f64) = (230.0, 54.0);
const GAP: f64 = 26.0;
const PADDING: f64 = 12.0;
const TITLE_HEIGHT: f64 = 34.0;
/// Layout takes more than linear time, and recurses along the longest path.
const MOST_SIBLINGS: usize = 1000;
const STACK_BYTES: usize = 256 << 20;

#[derive(Default, Serialize)]
pub struct Drawing {
    width: f64,
    height: f64,
    boxes: Vec<Placed>,
    edges: Vec<Vec<(f64, f64)>>,
}

#[derive(Serialize)]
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
fn links(outline: &Outline) -> HashMap<usize, BTreeSet<(usize, usize)>> {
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
    links: HashMap<usize, BTreeSet<(usize, usize)>>,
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
        let (mut graph, mut drawing) = (Graph::<NodeLabel, EdgeLabel>::new(), Drawing::default());
        for &part in children {
            let is_open = self.open.contains(&(part - 1)) && !self.outline.parts[part].children.is_empty();
            let inside = is_open.then(|| self.draw(part, TITLE_HEIGHT)).transpose()?;
            let (width, height) = inside.as_ref().map_or(BOX, |inside| (inside.width, inside.height));
            graph.set_node(part.to_string(), Some(NodeLabel { width, height, ..NodeLabel::default() }));
            let label = self.outline.label(part).into();
            drawing.boxes.push(Placed { transform: part - 1, label, x: 0.0, y: 0.0, width, height, inside });
        }
        if children.is_empty() {
            return Ok(drawing);
        }
        let links =
            || self.links.get(&composite).into_iter().flatten().map(|(a, b)| (a.to_string(), b.to_string()));
        for (from, to) in links() {
            graph.set_edge(from, to, Some(EdgeLabel::default()), None);
        }
        dagre::layout(
            &mut graph,
            Some(LayoutOptions { nodesep: GAP, ranksep: GAP, ..LayoutOptions::default() }),
        );

        let mut reach = |x: f64, y: f64| {
            (drawing.width, drawing.height) =
                (drawing.width.max(x + PADDING), drawing.height.max(y + PADDING));
        };
        for (placed, part) in drawing.boxes.iter_mut().zip(children) {
            let centre =
                graph.node(&part.to_string()).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
            (placed.x, placed.y) =
                (centre.0 - placed.width / 2.0 + PADDING, centre.1 - placed.height / 2.0 + top);
            reach(placed.x + placed.width, placed.y + placed.height);
        }
        for edge in links().filter_map(|(from, to)| graph.edge(&from, &to, None)) {
            let points: Vec<_> = edge.points.iter().map(|point| (point.x + PADDING, point.y + top)).collect();
            points.iter().for_each(|(x, y)| reach(*x, *y));
            drawing.edges.push(points);
        }
        Ok(drawing)
    }
}
