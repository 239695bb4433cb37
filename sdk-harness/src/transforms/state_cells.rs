//! A bundle's user state. Each cell is fetched at most once, and writes are sent together at the end.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use gantry_coder::Window;
use gantry_proto::fn_api::process_bundle_request::cache_token;
use gantry_proto::fn_api::state_key::{
    BagUserState, MultimapKeysUserState, MultimapUserState, Type as StateKey,
};
use gantry_proto::fn_api::state_request::Request;
use gantry_proto::fn_api::{StateAppendRequest, StateClearRequest};
use hashbrown::HashMap;

use super::state::StateSpec;
use super::state_cache::StateCache;
use crate::Data;
use crate::coder::Coder;
use crate::worker::bundle::Bundle;
use crate::worker::stage::Step;

/// Beyond either of these, the cells are written out and forgotten.
const MOST_BYTES: usize = 32 << 20;
const MOST_CELLS: usize = 100_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub state: &'static str,
    pub window: Window,
    pub key: Bytes,
    pub map_key: Option<Bytes>,
}

impl Address {
    fn to_proto(&self, transform_id: &str, is_map: bool) -> StateKey {
        let (transform_id, user_state_id) = (transform_id.into(), self.state.into());
        let (window, key) = (Bytes::copy_from_slice(self.window.encoded()), self.key.clone());
        match self.map_key.clone() {
            Some(map_key) => StateKey::MultimapUserState(MultimapUserState {
                transform_id,
                user_state_id,
                window,
                key,
                map_key,
            }),
            None if is_map => StateKey::MultimapKeysUserState(MultimapKeysUserState {
                transform_id,
                user_state_id,
                window,
                key,
            }),
            None => StateKey::BagUserState(BagUserState { transform_id, user_state_id, window, key }),
        }
    }
}

/// A list of encoded values: what the runner has, unless that is cleared, and then what is appended.
#[derive(Default)]
struct Cell {
    stored: Option<Vec<u8>>,
    is_cleared: bool,
    appended: Vec<u8>,
}

pub struct Cells {
    bundle: Arc<Bundle>,
    transform_id: String,
    cache: Arc<StateCache>,
    token: Option<Bytes>,
    specs: Vec<StateSpec>,
    cells: HashMap<Address, Cell>,
    bytes_handled: usize,
}

fn find<'a>(specs: &'a [StateSpec], name: &str) -> Result<&'a StateSpec> {
    specs
        .iter()
        .find(|spec| spec.name == name)
        .with_context(|| format!("the state '{name}' is not listed in `declare`"))
}

fn decode_all<T: Data>(coder: &Coder, mut input: &[u8], values: &mut Vec<T>) -> Result<()> {
    while !input.is_empty() {
        values.push(coder.decode(&mut input)?);
    }
    Ok(())
}

impl Cells {
    pub fn new(bundle: Arc<Bundle>, step: &Step, specs: Vec<StateSpec>) -> Self {
        let token = bundle.cache_token(cache_token::Type::UserState(cache_token::UserState {})).cloned();
        Self {
            bundle,
            transform_id: step.id.clone(),
            cache: step.state.clone(),
            token,
            specs,
            cells: HashMap::new(),
            bytes_handled: 0,
        }
    }

    pub fn read<T: Data>(&mut self, address: Address) -> Result<Vec<T>> {
        let coder = &find(&self.specs, address.state)?.value;
        let cell = self.cells.entry(address.clone()).or_default();
        if cell.stored.is_none() && !cell.is_cleared {
            let stored = match self.cache.get(&address, self.token.as_ref()) {
                Some(cached) => cached,
                None => self.bundle.state()?.get_all(&address.to_proto(&self.transform_id, false))?,
            };
            self.bytes_handled += cell.stored.insert(stored).len();
        }
        let mut values = Vec::new();
        cell.stored
            .iter()
            .chain([&cell.appended])
            .try_for_each(|part| decode_all(coder, part, &mut values))?;
        Ok(values)
    }

    pub fn append<T: Data>(&mut self, address: Address, value: &T) -> Result<()> {
        let encoded = find(&self.specs, address.state)?.value.to_bytes(value)?;
        self.bytes_handled += encoded.len();
        self.cells.entry(address).or_default().appended.extend(encoded);
        Ok(())
    }

    pub fn replace<T: Data>(&mut self, address: Address, value: Option<&T>) -> Result<()> {
        let coder = &find(&self.specs, address.state)?.value;
        let appended = value.map(|value| coder.to_bytes(value)).transpose()?.unwrap_or_default();
        self.bytes_handled += appended.len();
        self.cells.insert(address, Cell { stored: None, is_cleared: true, appended });
        Ok(())
    }

    pub fn map_key_coder(&self, state: &str) -> Result<&Coder> {
        find(&self.specs, state)?
            .map_key()
            .with_context(|| format!("the state '{state}' is not declared as a map"))
    }

    pub fn map_keys<K: Data>(&mut self, map: Address) -> Result<Vec<K>> {
        self.flush()?;
        let (coder, mut keys) = (self.map_key_coder(map.state)?, Vec::new());
        decode_all(
            coder,
            &self.bundle.state()?.get_all(&map.to_proto(&self.transform_id, true))?,
            &mut keys,
        )?;
        Ok(keys)
    }

    pub fn clear_map(&mut self, map: Address) -> Result<()> {
        self.map_key_coder(map.state)?;
        self.flush()?;
        self.bundle
            .state()?
            .write([(map.to_proto(&self.transform_id, true), Request::Clear(StateClearRequest {}))])
    }

    pub fn flush_if_large(&mut self) -> Result<()> {
        if self.bytes_handled > MOST_BYTES || self.cells.len() > MOST_CELLS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.bytes_handled = 0;
        let mut writes = Vec::new();
        for (address, Cell { stored, is_cleared, appended }) in self.cells.drain() {
            // A map's entries are left out, because clearing the map would have to find them.
            if address.map_key.is_none() {
                let contents =
                    is_cleared.then(Vec::new).or(stored).map(|stored| [stored, appended.clone()].concat());
                self.cache.replace(&address, self.token.clone().zip(contents));
            }
            let clear = is_cleared.then_some(Request::Clear(StateClearRequest {}));
            let append =
                (!appended.is_empty()).then(|| Request::Append(StateAppendRequest { data: appended.into() }));
            writes.extend(
                clear
                    .into_iter()
                    .chain(append)
                    .map(|write| (address.to_proto(&self.transform_id, false), write)),
            );
        }
        if writes.is_empty() { Ok(()) } else { self.bundle.state()?.write(writes) }
    }
}
