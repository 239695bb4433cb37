//! The artifacts that a Python worker installs, and a key under which the result can be cached.

use std::fs::File;
use std::io::{self, Read};

use sha2::{Digest, Sha256};

use super::{Artifact, staged_name};

/// Beam's boot program installs whatever these name or hold.
const INSTRUCTIONS: [&str; 4] =
    ["requirements.txt", TRANSFORM_REQUIREMENTS, "extra_packages.txt", "workflow.tar.gz"];
/// What an expansion service requires has a role but no name, so it gets this one.
pub const TRANSFORM_REQUIREMENTS: &str = "transform-requirements.txt";
const ARCHIVES: [&str; 4] = [".whl", ".tar.gz", ".tar", ".zip"];

pub fn is_instruction(artifact: &Artifact) -> bool {
    staged_name(&artifact.info).is_some_and(|name| INSTRUCTIONS.contains(&name.as_str()))
}

/// The artifacts that an installation may read, with their staged names.
pub fn among(artifacts: &[Artifact]) -> impl Iterator<Item = (String, &Artifact)> {
    let named = artifacts.iter().filter_map(|artifact| Some((staged_name(&artifact.info)?, artifact)));
    named.filter(|(name, artifact)| {
        is_instruction(artifact) || ARCHIVES.iter().any(|ending| name.ends_with(ending))
    })
}

/// `None` if there is nothing to install. It reads source archives, so it may take a while.
pub fn key(artifacts: &[Artifact]) -> Option<String> {
    artifacts.iter().any(is_instruction).then(|| {
        let digest = |(name, artifact): (String, &Artifact)| {
            let contents = name.ends_with(".tar.gz").then(|| digest_of_members(artifact).ok()).flatten();
            format!("{name}\0{}\0", contents.unwrap_or_else(|| artifact.file.sha256.clone()))
        };
        let mut digests: Vec<String> = among(artifacts).map(digest).collect();
        digests.sort();
        hex::encode(Sha256::digest(digests.concat()))
    })
}

/// Each build of a source archive has new timestamps, so only its members' names and bytes count.
fn digest_of_members(artifact: &Artifact) -> io::Result<String> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(&artifact.file.path)?));
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    for member in archive.entries()? {
        let mut member = member?;
        hasher.update(format!(
            "{:?} {:?} {} {}\0",
            member.path()?,
            member.link_name()?,
            member.header().mode()?,
            member.size()
        ));
        while let read @ 1.. = member.read(&mut buffer)? {
            hasher.update(&buffer[..read]);
        }
    }
    Ok(hex::encode(hasher.finalize()))
}
