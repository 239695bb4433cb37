use gantry_core::coder::Shape;
use gantry_core::plan::Plan;
use gantry_proto::pipeline as pb;
use gantry_proto::urn::{coder, transform};
use prost::Message;

use crate::pipelines::Windows::{Fixed, Global};
use crate::pipelines::{Builder, node, spec, splittable, stateful};

fn with_pairs() -> Builder {
    let mut builder = Builder::new();
    builder.map("Pairs", &["Impulse"], "pair", Global);
    builder
}

/// A CombinePerKey composite over "Pairs", with its usual children.
fn add_combine(builder: &mut Builder) {
    builder.add("Combine/GroupByKey", transform::GROUP_BY_KEY, &["Pairs"], "group", Global);
    builder.map("Combine/Values", &["Combine/GroupByKey"], "pair", Global);
    let subtransforms = builder.pipeline.root_transform_ids.split_off(2);
    let payload = pb::CombinePayload { accumulator_coder_id: "pickle".into(), combine_fn: None };
    let combine = builder.add("Combine", "", &["Pairs"], "pair", Global);
    combine.spec = Some(pb::FunctionSpec::new(transform::COMBINE_PER_KEY, payload.encode_to_vec()));
    combine.outputs = [("out".into(), "Combine/Values".into())].into();
    combine.subtransforms = subtransforms;
}

#[test]
fn fusion_breaks_only_where_it_must() {
    let mut builder = with_pairs();
    builder.pardo("Read", &["Pairs"], "pair", Global, splittable());
    builder.map("Left", &["Read"], "pair", Global);
    builder.map("Right", &["Read"], "pair", Global);
    builder.map("Reads another stage", &["Left", "Pairs"], "pair", Global);
    builder.map("Reads its own stage", &["Left", "Right"], "pair", Global);
    builder.pardo("Stateful", &["Left"], "pair", Global, stateful());
    builder.pardo(
        "Stable",
        &["Stateful"],
        "pair",
        Global,
        pb::ParDoPayload { requires_stable_input: true, ..Default::default() },
    );
    builder.add("Foreign", transform::PARDO, &["Stable"], "pair", Global).environment_id = "other sdk".into();
    builder.add("Reshuffle", transform::REDISTRIBUTE_ARBITRARILY, &["Foreign"], "pair", Global);
    builder.map("Sibling 1", &["Reshuffle"], "pair", Global);
    builder.map("Sibling 2", &["Reshuffle"], "pair", Global);
    insta::assert_snapshot!(builder.plan(), @"
    0: impulse Impulse
    1: stage Pairs <- 0
         Read/PairWithRestriction
         Read/SplitAndSize
    2: side input of Reads another stage <- 1
    3: splittable stage Read <- 1 (reads 2)
         Left
         Right
         Reads another stage
    4: side input of Reads its own stage <- 3
    5: stage Reads its own stage <- 3 (reads 4)
    6: stateful stage Stateful <- 3
    7: stage Stable <- 6
    8: stage Foreign <- 7
    9: stage Sibling 1 <- 8
         Sibling 2
    ");
}

#[test]
fn a_combiner_is_lifted() {
    let mut builder = with_pairs();
    add_combine(&mut builder);
    insta::assert_snapshot!(builder.plan(), @"
    0: impulse Impulse
    1: stage Pairs <- 0
         Combine/Precombine
    2: group Combine/Group <- 1
    3: stage Combine/Merge <- 2
         Combine/Extract
    ");
}

#[test]
fn a_combiner_is_not_lifted_past_a_trigger_that_counts() {
    let mut builder = with_pairs();
    add_combine(&mut builder);
    let count = pb::trigger::Trigger::ElementCount(pb::trigger::ElementCount { element_count: 2 });
    builder.strategy(Global).trigger = Some(pb::Trigger { trigger: Some(count) });
    insta::assert_snapshot!(Plan::new(&builder.pipeline, true).unwrap(), @"
    0: impulse Impulse
    1: stage Pairs <- 0
    2: group Combine/GroupByKey <- 1
    3: stage Combine/Values <- 2
    ");
}

#[test]
fn a_flatten_recodes_only_inputs_that_are_encoded_differently() {
    let mut builder = with_pairs();
    builder.map("Equal", &["Impulse"], "same as pair", Global);
    builder.map("Opaque", &["Impulse"], "pickle", Global);
    builder.add("Flatten", transform::FLATTEN, &["Pairs", "Equal", "Opaque", "Pairs"], "pair", Global);
    builder.add("Group", transform::GROUP_BY_KEY, &["Flatten"], "group", Global);
    insta::assert_snapshot!(builder.plan(), @"
    0: impulse Impulse
    1: stage Pairs <- 0
         Equal
         Opaque
         Flatten/Recode[i2]
    2: group Group <- 1 <- 1 <- 1 <- 1
    ");
}

#[test]
fn unknown_coders_get_a_length_prefix_and_shared_ones_stay_as_they_were() {
    let mut builder = Builder::new();
    builder.coder("row", "beam:coder:row:v1", &[]);
    builder.coder("rows", coder::ITERABLE, &["row"]);
    builder.coder("mixed", coder::KV, &["pickle", "rows"]);
    builder.map("Make", &["Impulse"], "mixed", Global);
    builder.pardo("Stateful", &["Make"], "pair", Global, stateful());
    let plan = builder.plan();
    let stateful = &plan[node(&plan, "Stateful")];
    assert_eq!(
        (&stateful.input.key, &stateful.input.value),
        (&Shape::Prefixed, &Shape::Iterable(Box::new(Shape::Prefixed)))
    );
    let descriptor = plan.bind_descriptor(stateful.stage().unwrap().descriptor, "id".into(), "host:1");
    assert_eq!(descriptor.coders["mixed"], builder.components().coders["mixed"]);
    let key = &descriptor.coders[&descriptor.pcollections["Make"].coder_id].component_coder_ids[0];
    assert_eq!(
        (descriptor.coders[key].urn(), &descriptor.coders[key].component_coder_ids[..]),
        (coder::LENGTH_PREFIX, &["pickle".to_owned()][..])
    );
}

#[test]
fn what_follows_an_unbounded_collection_is_unbounded_whatever_it_says() {
    let mut builder = Builder::new();
    builder.is_bounded = false;
    builder.map("Stream", &["Impulse"], "pair", Fixed);
    builder.is_bounded = true;
    builder.map("Mislabelled", &["Stream"], "pair", Fixed);
    builder.add("Group", transform::GROUP_BY_KEY, &["Mislabelled"], "group", Fixed);
    let plan = builder.plan();
    assert!(!plan[node(&plan, "Group")].waits_for_end);
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    type Case = (fn(&mut Builder), &'static str);
    let cases: [Case; 16] = [
        (
            |b| b.pipeline.requirements.push("beam:requirement:time_travel:v1".into()),
            "requires 'beam:requirement:time_travel:v1'",
        ),
        (|b| b.pipeline.root_transform_ids.push("Ghost".into()), "transform 'Ghost', which is not defined"),
        (|b| b.transform("Map").subtransforms.push("Map".into()), "'Map' contains itself"),
        (|b| b.transform("Pairs").inputs = [("i0".into(), "Map".into())].into(), "a cycle through transform"),
        (
            |b| b.transform("Map").inputs = [("i0".into(), "lost".into())].into(),
            "'Map' cannot run: collection 'lost' is not defined",
        ),
        (
            |b| b.pipeline.root_transform_ids.retain(|id| id != "Pairs"),
            "'Map' cannot run: nothing produces its input 'Pairs'",
        ),
        (
            |b| b.transform("Map").outputs = [("out".into(), "Impulse".into())].into(),
            "'Impulse' is an output of both 'Impulse' and 'Map'",
        ),
        (
            |b| b.transform("Map").environment_id = "Mars".into(),
            "'Map' cannot run: environment 'Mars' is not defined",
        ),
        (
            |b| b.add("Odd", "example:odd", &["Map"], "pair", Global).environment_id.clear(),
            "'Odd' cannot run: Gantry does not know 'example:odd'",
        ),
        (|b| b.map("Bad", &["Map"], "missing", Global), "'Bad' cannot run: coder 'missing' is not defined"),
        (
            |b| b.coder("pair", coder::KV, &["int", "pair"]),
            "contains itself, or is nested more than 100 deep",
        ),
        (
            |b| b.transform("Map").spec = Some(pb::FunctionSpec::new(transform::PARDO, vec![0xff])),
            "'Map' cannot run: its payload is malformed",
        ),
        (
            |b| b.add("Group", transform::GROUP_BY_KEY, &["Impulse"], "group", Global).environment_id.clear(),
            "'Group' cannot run: it needs key-value pairs",
        ),
        (
            |b| b.strategy(Global).accumulation_mode = pb::accumulation_mode::Enum::Retracting.into(),
            "retracting panes",
        ),
        (|b| b.strategy(Global).trigger = Some(pb::Trigger::default()), "its trigger is incomplete"),
        (
            |b| {
                let mut payload = stateful();
                payload.state_specs.get_mut("bag").unwrap().protocol = spec("example:graph");
                b.pardo("Stateful", &["Map"], "pair", Fixed, payload);
            },
            "'Stateful' cannot run: its state 'bag' uses the unknown protocol 'example:graph'",
        ),
    ];
    for (damage, reason) in cases {
        let mut builder = with_pairs();
        builder.map("Map", &["Pairs"], "pair", Global);
        damage(&mut builder);
        let error = Plan::new(&builder.pipeline, false).unwrap_err().to_string();
        assert!(error.contains(reason), "{error:?} does not say {reason:?}");
    }
}
