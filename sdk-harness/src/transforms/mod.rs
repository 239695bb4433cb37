//! The transforms. Each file has one's public interface, its proto and its operator.

mod closures;
pub mod combine;
pub mod context;
pub mod dofn;
mod grouping;
mod instances;
pub mod offsets;
pub mod par_do;
mod precombine;
pub mod side_input;
pub mod splittable;
mod splittable_operator;
pub mod state;
pub mod state_cache;
mod state_cells;
pub mod stateful;
mod stateless;
pub mod trigger;
pub mod uses;
pub mod window;
