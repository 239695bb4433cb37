//! The entrypoint of the Rust SDK's image.

fn main() -> anyhow::Result<()> {
    gantry_sdk::boot()
}
