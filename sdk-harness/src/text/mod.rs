//! Lines of UTF-8 text in files. A name that ends in `.gz` means gzip.

mod read;
mod shard;
mod write;

pub use write::TextSink;

fn is_gzip(name: &str) -> bool {
    name.ends_with(".gz")
}
