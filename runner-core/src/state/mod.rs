//! What SDKs reach through the state API: user state and timers, and side inputs.

mod cell;
pub mod entries;
pub(crate) mod paging;
mod stored;
mod transaction;
mod user;
mod view;

pub use stored::StateShard;
pub(crate) use transaction::Transaction;
pub use view::{ViewContents, ViewSnapshot};
