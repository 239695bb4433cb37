use std::sync::{Arc, OnceLock};

use gantry_proto::fn_api::process_bundle_request::{CacheToken, cache_token};
use gantry_proto::fn_api::state_key::Type as Key;
use gantry_proto::fn_api::state_request::Request;
use gantry_proto::fn_api::state_response::Response;
use gantry_proto::fn_api::{StateAppendResponse, StateClearResponse, StateGetResponse, StateRequest};
use parking_lot::Mutex;
use prost::Message;

use crate::coder::wire;
use crate::plan::{DescriptorId, MapValues, Node, NodeId, Plan};
use crate::state::paging::{entries_page, first_key, put_entry, spool_page};
use crate::state::{Transaction, ViewSnapshot};
use crate::store::{Block, PAGE_BYTES, Slice, Store};
use crate::{Error, Result};

/// Our own Python worker appends length-prefixed write requests to this runner key, to save messages.
const BATCH_OF_WRITES: &[u8] = b"gantry:writes:v1";
/// Followed by a bag's name, this runner key gives it that bag for each key and window of the bundle.
const READ_AHEAD: &[u8] = b"gantry:reads:v1:";

/// Answers the state requests of one bundle.
pub struct StateApi {
    plan: Arc<Plan>,
    node: NodeId,
    store: Store,
    views: Vec<Arc<ViewSnapshot>>,
    /// The input, which may refer to large groups.
    blocks: Vec<Block>,
    transaction: Mutex<Option<Transaction>>,
    /// Python does not read the answer to a write, so a failed one must fail the bundle from here.
    failed_write: OnceLock<String>,
}

impl StateApi {
    pub(super) fn new(
        (plan, node): (Arc<Plan>, NodeId),
        store: Store,
        views: Vec<Arc<ViewSnapshot>>,
        input: &[Slice],
        transaction: Option<Transaction>,
    ) -> Self {
        let blocks = input.iter().map(|slice| slice.block.clone()).collect();
        Self {
            plan,
            node,
            store,
            views,
            blocks,
            transaction: Mutex::new(transaction),
            failed_write: OnceLock::new(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.plan[self.node]
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    /// Later requests for user state are refused.
    pub(super) fn close(&self) -> Option<Transaction> {
        self.transaction.lock().take()
    }

    pub fn cache_tokens(&self, user_state: Option<u64>) -> Result<Vec<CacheToken>> {
        // Tokens share one cache in a worker, and transform ids may be all that keeps two stages apart.
        let token = |kind, version: u64| CacheToken {
            r#type: Some(kind),
            token: format!("{}:{version}", self.node.0).into(),
        };
        let side_inputs = self.node().stage()?.side_inputs.iter().zip(&self.views).map(|(side, view)| {
            let side = cache_token::SideInput {
                transform_id: side.transform_id.clone(),
                side_input_id: side.name.clone(),
            };
            token(cache_token::Type::SideInput(side), view.version)
        });
        let user_state =
            user_state.map(|version| token(cache_token::Type::UserState(cache_token::UserState {}), version));
        Ok(side_inputs.chain(user_state).collect())
    }

    /// Whether a request may move a lot of data, and so should not be served on an I/O thread.
    pub fn is_bulky(request: &StateRequest) -> bool {
        match parts(request) {
            Ok((_, Request::Append(append))) => append.data.len() > PAGE_BYTES / 16,
            Ok((key, _)) => !matches!(
                key,
                Key::BagUserState(_) | Key::MultimapUserState(_) | Key::OrderedListUserState(_)
            ),
            Err(_) => false,
        }
    }

    /// For a request whose answer has [`crate::state::entries::uncounted`] entries: what splits their values.
    pub fn value_splitter(&self, request: &StateRequest) -> Option<DescriptorId> {
        let (Key::MultimapEntriesUserState(key), _) = parts(request).ok()? else { return None };
        let state = self.node().stateful()?.states.iter().find(|state| state.name == key.user_state_id)?;
        if let Some(MapValues::Opaque(splitter)) = state.map_values { Some(splitter) } else { None }
    }

    pub(super) fn check_writes(&self) -> Result<()> {
        self.failed_write
            .get()
            .map_or(Ok(()), |error| Err(Error::Worker(format!("a write to state failed: {error}"))))
    }

    pub fn serve(&self, request: &StateRequest) -> Result<Response> {
        self.answer(request).inspect_err(|error| {
            if !matches!(request.request, Some(Request::Get(_))) {
                self.failed_write.get_or_init(|| error.to_string());
            }
        })
    }

    fn answer(&self, request: &StateRequest) -> Result<Response> {
        let (key, request) = parts(request)?;
        if let (Key::Runner(runner), Request::Append(batch)) = (key, request)
            && runner.key == BATCH_OF_WRITES
        {
            let requests = &mut &batch.data[..];
            while !requests.is_empty() {
                let write = StateRequest::decode(wire::prefixed(requests)?)
                    .map_err(|_| Error::Malformed("a batch of writes is damaged"))?;
                let (key, request) = parts(&write)?;
                self.user_state(key, request)?;
            }
            return Ok(Response::Append(StateAppendResponse {}));
        }
        if let (Key::Runner(runner), Request::Get(_)) = (key, request)
            && let Some(name) = runner.key.strip_prefix(READ_AHEAD)
        {
            let data =
                self.with_transaction(|transaction, node| transaction.small_bags(name, &self.blocks, node))?;
            return Ok(Response::Get(StateGetResponse { data: data.into(), ..Default::default() }));
        }
        if let Request::Get(get) = request
            && let Some(page) = self.read_only(key, &get.continuation_token)?
        {
            return Ok(Response::Get(page));
        }
        self.user_state(key, request)
    }

    fn with_transaction<T>(&self, run: impl FnOnce(&mut Transaction, &Node) -> Result<T>) -> Result<T> {
        match &mut *self.transaction.lock() {
            Some(transaction) => run(transaction, self.node()),
            None => Err(Error::Worker("this bundle has no user state, or has ended".into())),
        }
    }

    fn user_state(&self, key: &Key, request: &Request) -> Result<Response> {
        let page =
            self.with_transaction(|transaction, node| transaction.serve(key, request, node, &self.store))?;
        Ok(match (page, request) {
            (Some(page), _) => Response::Get(page),
            (None, Request::Append(_)) => Response::Append(StateAppendResponse {}),
            (None, _) => Response::Clear(StateClearResponse {}),
        })
    }

    /// Reads a side input or a large group. Returns `None` for any other key.
    fn read_only(&self, key: &Key, token: &[u8]) -> Result<Option<StateGetResponse>> {
        let (transform, name, window) = match key {
            Key::Runner(runner) => {
                let wanted = u64::from_be_bytes(wire::array(&mut &runner.key[..])?);
                let values = self.blocks.iter().find_map(|block| block.large_group(wanted));
                let values = values
                    .ok_or_else(|| Error::Worker("a large group was read outside its bundle".into()))?;
                return spool_page(Some(&values), token).map(Some);
            }
            Key::IterableSideInput(key) => (&key.transform_id, &key.side_input_id, &key.window),
            Key::MultimapSideInput(key) => (&key.transform_id, &key.side_input_id, &key.window),
            Key::MultimapKeysSideInput(key) => (&key.transform_id, &key.side_input_id, &key.window),
            Key::MultimapKeysValuesSideInput(key) => (&key.transform_id, &key.side_input_id, &key.window),
            _ => return Ok(None),
        };
        let mut side_inputs = self.node().stage()?.side_inputs.iter().zip(&self.views);
        let (side, view) = side_inputs
            .find(|(side, _)| side.transform_id == *transform && side.name == *name)
            .ok_or_else(|| Error::Worker(format!("this stage has no side input named '{name}'")))?;
        let coder = &self.plan[side.view].input;
        let window = coder.window.read(&mut &window[..])?.owned();
        if view.has_freed(&window) {
            return Err(Error::Worker(format!(
                "a window of side input '{name}' was read after it was freed: its window mapping moves back in time"
            )));
        }
        let Some(contents) = view.windows.get(&window) else {
            return Ok(Some(StateGetResponse::default()));
        };
        let by_key = || contents.by_key(coder, &self.store);
        let page = match key {
            Key::MultimapSideInput(key) => spool_page(Some(&by_key()?.get(&key.key, &self.store)?), token),
            Key::MultimapKeysValuesSideInput(_) => {
                entries_page(by_key()?.entries_from(first_key(token), &self.store)?, put_entry)
            }
            Key::MultimapKeysSideInput(_) => {
                entries_page(by_key()?.entries_from(first_key(token), &self.store)?, |key, _, output| {
                    output.extend_from_slice(key);
                    Ok(())
                })
            }
            _ => spool_page(Some(&contents.values), token),
        };
        page.map(Some)
    }
}

fn parts(request: &StateRequest) -> Result<(&Key, &Request)> {
    let key = request.state_key.as_ref().and_then(|key| key.r#type.as_ref());
    key.zip(request.request.as_ref())
        .ok_or_else(|| Error::Worker("a state request is incomplete, or of an unknown kind".into()))
}
