//! Small files that hold one protobuf message and are replaced whole.
//!
//! Each starts with `GANTRY`, the format's version in two bytes and the XXH3 of the rest in eight,
//! both big-endian.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8] = b"GANTRY";
const VERSION: u16 = 1;

pub fn damaged(path: &Path, how: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{} is damaged: {how}", path.display()))
}

pub fn encode(message: &impl Message) -> Vec<u8> {
    let body = message.encode_to_vec();
    [MAGIC, &VERSION.to_be_bytes(), &xxh3_64(&body).to_be_bytes(), &body].concat()
}

/// Fails with [`ErrorKind::Unsupported`] if a later release wrote the file.
pub fn read<M: Message + Default>(path: &Path) -> io::Result<M> {
    let bytes = Bytes::from(fs::read(path)?);
    let header = bytes.strip_prefix(MAGIC).and_then(|rest| {
        let (version, rest) = rest.split_first_chunk()?;
        let (checksum, body) = rest.split_first_chunk()?;
        Some((u16::from_be_bytes(*version), u64::from_be_bytes(*checksum), body))
    });
    match header {
        None | Some((0, ..)) => Err(damaged(path, "it is not a file of Gantry's")),
        Some((version, ..)) if version > VERSION => Err(io::Error::new(
            ErrorKind::Unsupported,
            format!("{} has format version {version}, which needs a later release", path.display()),
        )),
        Some((_, checksum, body)) if xxh3_64(body) != checksum => Err(damaged(path, "it fails its checksum")),
        Some((.., body)) => {
            M::decode(bytes.slice_ref(body)).map_err(|error| damaged(path, &error.to_string()))
        }
    }
}

/// A reader finds the old contents or the new. With `sync`, so it does after a power cut.
pub fn replace(path: &Path, encoded: &[u8], sync: bool) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(encoded)?;
    if sync {
        file.sync_data()?;
    }
    fs::rename(draft, path)?;
    if sync { sync_entry(path) } else { Ok(()) }
}

/// Makes the names in the folder that holds `path` durable.
pub fn sync_entry(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
