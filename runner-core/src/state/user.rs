//! Bags, multimaps and ordered lists, as rows of a cell's table.
//!
//! A row's key is the id of its state, followed by nothing for a bag, the map key for a
//! multimap, or the sort key for an ordered list.

use gantry_proto::fn_api::StateGetResponse;
use gantry_proto::fn_api::state_key::Type as Key;
use gantry_proto::fn_api::state_request::Request;
use hashbrown::HashSet;

use super::paging::{spool_page, table_page};
use super::{Transaction, entries};
use crate::agenda::Address;
use crate::coder::wire;
use crate::plan::{Node, State};
use crate::store::{Block, PAGE_BYTES, Store};
use crate::{Error, Result};

const PREFIX_BYTES: usize = size_of::<u32>();

enum Target<'a> {
    List { map_key: &'a [u8] },
    MapKeys,
    MapEntries,
    Range(i64, i64),
}

fn declared<'a>(name: &[u8], node: &'a Node) -> Result<&'a State> {
    let state = node.keyed_stage()?.states.iter().find(|state| state.name.as_bytes() == name);
    state.ok_or_else(|| Error::Worker(format!("the DoFn declares no state named '{}'", name.escape_ascii())))
}

impl Transaction {
    /// The key, the window and the contents of one bag, each behind its length, for the cells of
    /// `input` and of the timers that fire. What is left out can be read in the usual way.
    pub fn small_bags(&self, name: &[u8], input: &[Block], node: &Node) -> Result<Vec<u8>> {
        const SMALL_BAG_BYTES: usize = 4 << 10;
        let (row, mut output) = (declared(name, node)?.id.to_be_bytes(), Vec::new());
        let mut put = |address: &Address| {
            if output.len() > 4 * PAGE_BYTES {
                return Ok(());
            }
            self.load(address, node)?;
            self.read(address, |table| {
                let bag = table.get(&row[..]);
                if bag.is_none_or(|bag| bag.bytes() <= SMALL_BAG_BYTES) {
                    for part in [&address.key, address.window.encoded(), &spool_page(bag, &[])?.data] {
                        wire::put_prefixed(&mut output, part);
                    }
                }
                Ok(())
            })
        };
        self.firing().try_for_each(&mut put)?;
        for block in input {
            let (bytes, mut seen) = (block.load()?, HashSet::new());
            node.input.scan(&bytes, |element| {
                let unseen =
                    element.windows.iter().filter(|window| seen.insert((element.key, window.encoded)));
                unseen
                    .map(|window| Address { window: window.owned(), key: element.key.into() })
                    .try_for_each(|address| put(&address))
            })?;
        }
        Ok(output)
    }

    /// Serves a request for user state. Only a get has an answer.
    pub fn serve(
        &mut self,
        key: &Key,
        request: &Request,
        node: &Node,
        store: &Store,
    ) -> Result<Option<StateGetResponse>> {
        macro_rules! at {
            ($key:ident, $target:expr) => {
                (&$key.user_state_id, &$key.window, &$key.key, $target)
            };
        }
        let (name, window, key, target) = match key {
            Key::BagUserState(key) => at!(key, Target::List { map_key: &[] }),
            Key::MultimapUserState(key) => at!(key, Target::List { map_key: &key.map_key }),
            Key::MultimapKeysUserState(key) => at!(key, Target::MapKeys),
            Key::MultimapEntriesUserState(key) => at!(key, Target::MapEntries),
            Key::OrderedListUserState(key) => {
                at!(
                    key,
                    key.range.map_or(Target::Range(i64::MIN, i64::MAX), |range| Target::Range(
                        range.start,
                        range.end
                    ))
                )
            }
            _ => return Err(Error::Worker("this kind of state is read-only".into())),
        };
        let State { id, map_values, .. } = declared(name.as_bytes(), node)?;

        let address =
            &Address { window: node.input.window.read(&mut &window[..])?.owned(), key: key[..].into() };

        self.load(address, node)?;

        let row = |suffix: &[u8]| [&id.to_be_bytes(), suffix].concat();
        let sorted_row = |sort_key: i64| {
            let mut row = row(&[]);
            wire::put_timestamp(&mut row, sort_key);
            row
        };
        let (start, end) = match target {
            Target::List { map_key } => (row(map_key), row(&[map_key, &[0]].concat())),
            Target::MapKeys | Target::MapEntries => (row(&[]), (id + 1).to_be_bytes().to_vec()),
            Target::Range(start, end) => (sorted_row(start), sorted_row(end)),
        };

        match (request, target) {
            (Request::Clear(_), _) => self.clear(address, &start, &end)?,
            (Request::Append(append), Target::List { .. }) => {
                self.append(address, &start, &append.data, store)?;
            }
            (Request::Append(append), Target::Range(..)) => {
                let input = &mut &append.data[..];
                while !input.is_empty() {
                    let entry = *input;
                    let sort_key = wire::varint(input)?;
                    wire::prefixed(input)?;
                    self.append(address, &sorted_row(sort_key), wire::consumed(entry, input), store)?;
                }
            }
            (Request::Append(_), _) => {
                return Err(Error::Worker("a multimap takes appends under a map key only".into()));
            }

            (Request::Get(get), target) => {
                let token = &get.continuation_token;
                let page = self.read(address, |table| match target {
                    Target::List { .. } => spool_page(table.get(&start[..]), token),
                    _ => table_page(table, (&start, &end), token, |row, values, output| match target {
                        Target::MapKeys => {
                            output.extend_from_slice(&row[PREFIX_BYTES..]);
                            Ok(())
                        }
                        Target::MapEntries => entries::put(&row[PREFIX_BYTES..], values, map_values, output),
                        _ => values.put_all(output),
                    }),
                });
                return page.map(Some);
            }
        }
        Ok(None)
    }
}
