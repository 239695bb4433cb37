//! A step's user state between bundles.
//!
//! An entry is valid under the token that it was stored with. The runner changes the token after a
//! failed bundle, and when another worker has had these keys.

use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::state_cells::Address;

/// Beyond this the cache starts again from nothing.
const MOST_BYTES: usize = 64 << 20;

/// A token, and a cell's contents.
type Entry = (Bytes, Vec<u8>);

#[derive(Default)]
pub struct StateCache(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    entries: HashMap<Address, Entry>,
    bytes: usize,
}

impl StateCache {
    pub(super) fn get(&self, address: &Address, token: Option<&Bytes>) -> Option<Vec<u8>> {
        let cache = self.0.lock();
        cache.entries.get(address).filter(|entry| Some(&entry.0) == token).map(|entry| entry.1.clone())
    }

    /// `None` is for a cell that has changed, but is not known as a whole.
    pub(super) fn replace(&self, address: &Address, entry: Option<Entry>) {
        let weight = |entry: &Entry| size_of::<(Address, Entry)>() + address.key.len() + entry.1.len();
        let cache = &mut *self.0.lock();
        cache.bytes -= cache.entries.remove(address).as_ref().map_or(0, weight);
        if let Some(entry) = entry {
            cache.bytes += weight(&entry);
            cache.entries.insert(address.clone(), entry);
        }
        if cache.bytes > MOST_BYTES {
            *cache = Contents::default();
        }
    }
}
