//! User state through the state API, including the kinds that the Python SDK does not use.

use std::sync::Arc;

use gantry_core::bundle::{Bundle, StateApi};
use gantry_core::coder::{Window, wire};
use gantry_core::plan::Plan;
use gantry_core::shuffle::shard_of;
use gantry_core::state::StateShard;
use gantry_core::task::{BundleInput, BundleWork, Clocks, KeyedWork, ShardWork};
use gantry_proto::fn_api::state_key::{self as key, Type};
use gantry_proto::fn_api::{OrderedListRange, state_request::Request};
use parking_lot::Mutex;

use crate::codec::{read_varints, varints};
use crate::fake_sdk::{append, bag_key, call, get_pages};
use crate::pipelines::{Builder, Windows, node, stateful, store};

const KEY: i64 = 7;

struct Stage {
    plan: Arc<Plan>,
    shard: Arc<Mutex<StateShard>>,
}

impl Stage {
    fn new() -> Self {
        let mut builder = Builder::new();
        builder.map("Pairs", &["Impulse"], "pair", Windows::Fixed);
        builder.pardo("Stateful", &["Pairs"], "pair", Windows::Fixed, stateful());
        Self { plan: builder.plan(), shard: Arc::default() }
    }

    fn open(&self, watermark: i64) -> (Bundle, Arc<StateApi>) {
        let shard = ShardWork {
            id: shard_of(&varints(&[KEY])),
            state: self.shard.clone(),
            blocks: Vec::new(),
            sorted: None,
        };
        let work = KeyedWork {
            shards: vec![shard],
            clocks: Clocks { watermark, upstream: watermark, now: 0, simulated: false, draining: false },
        };
        let work = BundleWork { input: BundleInput::Stateful { work, cache_token: 0 }, views: Vec::new() };
        let (bundle, _) =
            Bundle::open(&self.plan, node(&self.plan, "Stateful"), work, &store(64 << 20)).unwrap();
        let state = bundle.state_api();
        (bundle, state)
    }
}

macro_rules! state_key {
    ($kind:ident, $name:expr $(, $field:ident: $value:expr)?) => {{
        let key::BagUserState { transform_id, user_state_id, window, key } = bag_key($name, KEY, &Window::interval(0, 10));
        Type::$kind(key::$kind { transform_id, user_state_id, window, key $(, $field: $value)? })
    }};
}

fn map_values(map_key: i64) -> Type {
    state_key!(MultimapUserState, "map", map_key: varints(&[map_key]).into())
}

fn list(start: i64, end: i64) -> Type {
    state_key!(OrderedListUserState, "list", range: Some(OrderedListRange { start, end }))
}

fn numbers(state: &StateApi, key: &Type) -> Vec<i64> {
    read_varints(&get_pages(state, key).concat())
}

fn clear(state: &StateApi, key: Type) {
    call(state, key, Request::Clear(Default::default())).unwrap();
}

#[test]
fn a_multimap_lists_keys_and_entries_and_clears_one_key_or_all() {
    let (_bundle, state) = Stage::new().open(0);
    let keys = state_key!(MultimapKeysUserState, "map");
    for (map_key, values) in [(2, &[20, 21][..]), (1, &[10]), (2, &[22]), (3, &[30])] {
        append(&state, &map_values(map_key), varints(values));
    }
    clear(&state, map_values(3));
    assert_eq!(numbers(&state, &map_values(2)), [20, 21, 22]);
    assert_eq!(numbers(&state, &keys), [1, 2]);
    assert_eq!(
        get_pages(&state, &state_key!(MultimapEntriesUserState, "map")),
        [[1, 0, 0, 0, 1, 10, 2, 0, 0, 0, 3, 20, 21, 22]]
    );
    append(&state, &state_key!(BagUserState, "bag"), varints(&[5]));
    clear(&state, keys.clone());
    assert!(numbers(&state, &keys).is_empty() && numbers(&state, &map_values(2)).is_empty());
    assert_eq!(numbers(&state, &state_key!(BagUserState, "bag")), [5]);
}

#[test]
fn an_ordered_list_sorts_signed_keys_and_has_half_open_ranges() {
    let (_bundle, state) = Stage::new().open(0);
    append(&state, &list(0, 0), varints(&[5, 1, 50, -3, 1, 30, 9, 1, 90, 5, 1, 51]));
    assert_eq!(numbers(&state, &list(i64::MIN, 9)), [-3, 1, 30, 5, 1, 50, 5, 1, 51]);
    clear(&state, list(5, 9));
    clear(&state, list(20, -20));
    assert_eq!(numbers(&state, &list(i64::MIN, i64::MAX)), [-3, 1, 30, 9, 1, 90]);
}

#[test]
fn large_state_comes_in_pages_that_end_between_values() {
    let (_bundle, state) = Stage::new().open(0);
    let entries: Vec<Vec<u8>> =
        (0..12).map(|number| [varints(&[number, 300_000]), vec![number as u8; 300_000]].concat()).collect();
    for key in [state_key!(BagUserState, "bag"), list(0, 100)] {
        entries.iter().for_each(|entry| append(&state, &key, entry.clone()));
        let pages = get_pages(&state, &key);
        assert!(pages.len() > 2 && pages.concat() == entries.concat());
        for mut page in pages.iter().map(Vec::as_slice) {
            while !page.is_empty() {
                wire::varint(&mut page).and_then(|_| wire::prefixed(&mut page)).unwrap();
            }
        }
    }
}

#[test]
fn a_dropped_bundle_leaves_no_trace_and_takes_no_more_requests() {
    let (stage, bag) = (Stage::new(), state_key!(BagUserState, "bag"));
    let (bundle, state) = stage.open(0);
    append(&state, &bag, varints(&[1]));
    bundle.commit(&[], 0).unwrap();

    let (bundle, state) = stage.open(0);
    clear(&state, bag.clone());
    append(&state, &bag, varints(&[2]));
    append(&state, &map_values(1), varints(&[3]));
    drop(bundle);
    assert!(call(&state, bag.clone(), Request::Clear(Default::default())).is_err());

    let (_bundle, state) = stage.open(0);
    assert_eq!((numbers(&state, &bag), numbers(&state, &map_values(1))), (vec![1], vec![]));
}

#[test]
fn state_is_deleted_once_its_window_has_expired() {
    let (stage, bag) = (Stage::new(), state_key!(BagUserState, "bag"));
    let (bundle, state) = stage.open(0);
    append(&state, &bag, varints(&[1]));
    assert_eq!(bundle.commit(&[], 0).unwrap().shards[0].wake.event, Some(9));
    assert_eq!(stage.open(9).0.commit(&[], 0).unwrap().shards[0].wake.event, Some(9));
    assert_eq!(stage.open(10).0.commit(&[], 0).unwrap().shards[0].wake.event, None);
    let (_bundle, state) = stage.open(10);
    assert!(numbers(&state, &bag).is_empty());
}

#[test]
fn a_failed_write_fails_the_commit_even_if_the_sdk_ignores_it() {
    let (bundle, state) = Stage::new().open(0);
    assert!(
        call(&state, state_key!(BagUserState, "undeclared"), Request::Append(Default::default())).is_err()
    );
    assert!(bundle.commit(&[], 0).unwrap_err().to_string().contains("no state named 'undeclared'"));
}
