//! Bags, multimaps and ordered lists, as rows of a cell's table.
//!
//! A row's key is the id of its state, followed by nothing for a bag, the map key for a
//! multimap, or the sort key for an ordered list.

use gantry_proto::fn_api::StateGetResponse;
use gantry_proto::fn_api::state_key::Type as Key;
use gantry_proto::fn_api::state_request::Request;

use super::paging::{spool_page, table_page};
use super::{Transaction, entries};
use crate::agenda::Address;
use crate::coder::wire;
use crate::plan::{Node, State, Stateful};
use crate::store::Store;
use crate::{Error, Result};

const PREFIX_BYTES: usize = size_of::<u32>();

enum Target<'a> {
    List { map_key: &'a [u8] },
    MapKeys,
    MapEntries,
    Range(i64, i64),
}

impl Transaction {
    /// Serves a request for user state. Only a get has an answer.
    pub fn serve(
        &mut self,
        key: &Key,
        request: &Request,
        node: &Node,
        stateful: &Stateful,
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
        let state = stateful.states.iter().find(|state| state.name == *name);
        let State { id, map_values, .. } =
            state.ok_or_else(|| Error::Worker(format!("the DoFn declares no state named '{name}'")))?;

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
