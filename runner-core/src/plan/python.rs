//! Where the Python SDK's pipelines or workers depart from the model, and what makes up for it.

use bytes::Bytes;
use gantry_proto::pipeline as pb;
use prost::Message;

use crate::windowing::Windowing;

const PICKLED_WINDOW_FN: &str = "beam:window_fn:pickled_python:v1";
const PICKLED_WINDOW_MAPPING: &str = "beam:window_mapping_fn:pickled_python:v1";

/// `functools.partial(next, itertools.repeat(GlobalWindow()))`, pickled, in bzip2, in Base64.
const ANY_WINDOW_TO_GLOBAL: &str = "\
    QlpoOTFBWSZTWV+IKHkAABDXgAAQAEEAgBCAv2fewCAAaiFH6SBkb1TI8kCVR6aJkDT1Bmkc4TOFZdrgMuhfwiLSEW\
    aqG/MLFJ0rIzQYf0NuWY8htSBXNfZFB3I6WiklXqZdFxgfis2R7tyDr8XckU4UJBfiCh5A";

/// Python always asks for every empty pane and gives its users no say, while its own runners and
/// tests expect one only when a trigger fires on time.
pub fn windowing(declared: Windowing) -> Windowing {
    Windowing { emits_empty_closing_pane: false, expiry_counts_as_on_time: false, ..declared }
}

/// A windowing strategy wraps its pickle in a `BytesValue`, but `merge_windows` reads it bare.
pub fn window_fn_for_merging(mut window_fn: pb::FunctionSpec) -> pb::FunctionSpec {
    if window_fn.urn == PICKLED_WINDOW_FN
        && let Ok(pickle) = Bytes::decode(window_fn.payload.clone())
    {
        window_fn.payload = pickle;
    }
    window_fn
}

/// A worker that recognizes its own mapping to the global window reads that side input once, and
/// never sees an update. An equivalent mapping that it does not recognize turns that off.
pub fn keep_global_side_input_fresh(side_input: &mut pb::SideInput) {
    if let Some(mapping) =
        side_input.window_mapping_fn.as_mut().filter(|mapping| mapping.urn == PICKLED_WINDOW_MAPPING)
    {
        mapping.payload = ANY_WINDOW_TO_GLOBAL.into();
    }
}
