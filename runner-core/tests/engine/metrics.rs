use gantry_core::metrics::Metrics;
use gantry_core::task::TaskId;
use gantry_proto::pipeline::{BoundedTrie, HistogramValue, MonitoringInfo};
use gantry_proto::urn::metric_type as kind;
use prost::Message;

use crate::codec::varints;

fn report(kind: &str, payload: &[u8]) -> Vec<MonitoringInfo> {
    vec![MonitoringInfo { r#type: kind.into(), payload: payload.to_vec().into(), ..Default::default() }]
}

fn total(kind: &str, payloads: &[Vec<u8>]) -> Vec<u8> {
    let mut metrics = Metrics::default();
    payloads.iter().for_each(|payload| metrics.commit(TaskId(0), report(kind, payload)));
    metrics.results().committed[0].payload.to_vec()
}

#[test]
fn every_type_adds_up() {
    let doubles =
        |numbers: &[f64]| numbers.iter().flat_map(|number| number.to_be_bytes()).collect::<Vec<u8>>();
    let list = |count: u8, items: Vec<u8>| [vec![0, 0, 0, count], items].concat();
    let histogram = |counts: &[i64]| {
        HistogramValue {
            count: Some(counts.iter().sum()),
            bucket_counts: counts.into(),
            bucket_options: None,
        }
        .encode_to_vec()
    };
    let cases = [
        (kind::SUM_INT64, [varints(&[300]), varints(&[-1]), varints(&[299])]),
        (kind::SUM_DOUBLE, [doubles(&[1.5]), doubles(&[2.0]), doubles(&[3.5])]),
        (kind::DISTRIBUTION_INT64, [varints(&[2, 9, 4, 5]), varints(&[1, 7, 7, 7]), varints(&[3, 16, 4, 7])]),
        (kind::DISTRIBUTION_INT64, [varints(&[2, 9, 4, 5]), varints(&[0, 0, 0, 0]), varints(&[2, 9, 4, 5])]),
        (
            kind::DISTRIBUTION_DOUBLE,
            [(1, [1.0; 3]), (1, [3.0; 3]), (2, [4.0, 1.0, 3.0])]
                .map(|(count, rest)| [vec![count], doubles(&rest)].concat()),
        ),
        (kind::LATEST_INT64, [varints(&[200, 1]), varints(&[100, 2]), varints(&[200, 1])]),
        (kind::TOP_N_INT64, [list(2, vec![9, 1]), list(1, vec![5]), list(2, vec![9, 5])]),
        (
            kind::BOTTOM_N_DOUBLE,
            [list(1, doubles(&[2.0])), list(1, doubles(&[1.0])), list(1, doubles(&[1.0]))],
        ),
        (
            kind::SET_STRING,
            [list(1, b"\x01b".into()), list(2, b"\x01a\x01b".into()), list(2, b"\x01a\x01b".into())],
        ),
        (kind::HISTOGRAM_INT64, [histogram(&[1, 0]), histogram(&[2, 3]), histogram(&[3, 3])]),
    ];
    for (kind, [a, b, sum]) in cases {
        assert_eq!(total(kind, &[a, b]), sum, "{kind}");
    }
}

#[test]
fn a_trie_cuts_its_largest_branch_to_stay_within_its_bound() {
    let path = |path: [&str; 2]| {
        BoundedTrie { bound: 2, root: None, singleton: path.map(Into::into).into() }.encode_to_vec()
    };
    let trie = total(kind::BOUNDED_TRIE, &[path(["a", "x"]), path(["b", "x"]), path(["a", "y"])]);
    let children = BoundedTrie::decode(&trie[..]).unwrap().root.unwrap().children;
    assert!(children["a"].truncated && children["b"].children.contains_key("x"));
}

#[test]
fn only_attempted_values_count_failed_and_running_bundles() {
    let mut metrics = Metrics::default();
    for (task, value) in [(0, 1), (0, 2), (1, 10), (2, 40)] {
        metrics.progress(TaskId(task), report(kind::SUM_INT64, &[value]));
    }
    metrics.commit(TaskId(0), report(kind::SUM_INT64, &[3]));
    metrics.fail(TaskId(1));
    let results = metrics.results();
    assert_eq!((results.committed[0].payload[0], results.attempted[0].payload[0]), (3, 53));
}
