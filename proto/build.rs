use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=beam\ncargo:rerun-if-changed=gantry");
    let files = [
        "beam/expansion.proto",
        "beam/fn_api.proto",
        "beam/job.proto",
        "beam/windows.proto",
        "gantry/snapshots.proto",
        "gantry/status.proto",
        "gantry/stored.proto",
    ];
    let descriptors = protox::compile(files, ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Ordered maps make plans, and equality of encoded messages, repeatable.
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .message_attribute(".gantry.status", "#[derive(serde::Serialize)]")
        .message_attribute(".gantry.status.LogQuery", "#[derive(serde::Deserialize)] #[serde(default)]")
        .include_file("beam.rs")
        .compile_fds(descriptors)?;
    Ok(())
}
