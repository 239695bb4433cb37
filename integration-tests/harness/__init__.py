"""The Rust SDK against real runners and other SDKs."""
