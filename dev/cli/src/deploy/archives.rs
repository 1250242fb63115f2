//! The functions' zip archives. The same inputs give the same bytes, so an unchanged function is
//! neither uploaded nor restarted.

use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use threadline_agent::{Agent, Bundle, read_folder};
use threadline_local::knowledge::read_document;
use threadline_ports::Function;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::args::Architecture;
use crate::cargo::runs_the_agent;
use crate::terminal::note;

/// Lambda's limit on a function's unpacked files.
const UNPACKED_MAX_BYTES: usize = 250 << 20;

pub(crate) struct Archives {
    pub architecture: Architecture,
    pub zips: Vec<(Function, Bytes)>,
}

/// Each function's binary: `NAME` as Cargo leaves it, or `NAME/bootstrap` as cargo-lambda does.
pub(crate) fn locate(dir: &Path) -> Result<Vec<(Function, PathBuf)>> {
    let find = |function: Function| {
        let plain = dir.join(function.name());
        let path = [plain.join("bootstrap"), plain].into_iter().find(|path| path.is_file());
        let path = path.with_context(|| {
            let fix = match function {
                Function::Sandbox => {
                    "the shell runs in this fourth function, so build it with the others (--bin sandbox)"
                }
                _ => "build it",
            };
            format!(
                "{} has neither {function} nor {function}/bootstrap: {fix}, or leave out --binaries",
                dir.display()
            )
        })?;
        Ok((function, path))
    };
    Function::ALL.into_iter().map(find).collect()
}

impl Archives {
    pub(crate) fn pack(binaries_dir: &Path, agent_dir: &Path, agent: &Agent) -> Result<Self> {
        // What the loader reads and nothing else: no `.env`, and no hidden file.
        let files = agent.overrides.applied_to(read_folder(agent_dir)?);
        let bundle = Bundle::of(files, read_document).context("cannot index knowledge/")?;
        bundle.unreadable_files.iter().for_each(note);
        let (mut architectures, mut zips) = (Vec::new(), Vec::new());
        for (function, path) in locate(binaries_dir)? {
            let binary = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            architectures.push(architecture_of(&binary, &path)?);
            let mut files = files_for(function, &bundle);
            if function == Function::Turn {
                files = with_descriptions(files, agent)?;
            }
            let size = binary.len() + files.iter().map(|(_, content)| content.len()).sum::<usize>();
            ensure!(
                size <= UNPACKED_MAX_BYTES,
                "{} is over Lambda's 250 MB: build it with optimisations and without symbols",
                path.display()
            );
            zips.push((function, zip(&binary, &files)?));
        }
        architectures.dedup();
        let [architecture] = architectures[..] else {
            bail!(
                "the binaries in {} are for different processors: build them all together",
                binaries_dir.display()
            )
        };
        Ok(Self { architecture, zips })
    }
}

/// Adds the OpenAPI descriptions, which only the turn function reads.
fn with_descriptions(mut files: Vec<(String, Bytes)>, agent: &Agent) -> Result<Vec<(String, Bytes)>> {
    for (_, description) in agent.openapi_connections() {
        if files.iter().all(|(path, _)| *path != description.path) {
            files.push((description.path.clone(), description.bytes().map_err(anyhow::Error::msg)?.into()));
        }
    }
    Ok(files)
}

/// Only the turn function searches. Delivery needs to know no more than that a `knowledge/` folder exists.
fn files_for(function: Function, bundle: &Bundle) -> Vec<(String, Bytes)> {
    if !runs_the_agent(function) {
        return Vec::new();
    }
    let index = |(path, bytes): &(String, Bytes)| {
        (path.clone(), if function == Function::Turn { bytes.clone() } else { Bytes::new() })
    };
    bundle.files.iter().cloned().chain(bundle.indexes.iter().map(index)).collect()
}

fn architecture_of(binary: &[u8], path: &Path) -> Result<Architecture> {
    // An ELF header names its machine at offset 18.
    match binary.strip_prefix(b"\x7fELF").and(binary.get(18..20)) {
        Some([0xb7, 0]) => Ok(Architecture::Arm64),
        Some([0x3e, 0]) => Ok(Architecture::X86_64),
        _ => {
            bail!("{} is not a Linux binary for arm64 or x86_64: build it with cargo-lambda", path.display())
        }
    }
}

pub(super) fn zip_options() -> SimpleFileOptions {
    // Unoptimised, as under `cargo run`, compressing takes longer than the upload that it would save.
    let method = if cfg!(debug_assertions) { CompressionMethod::Stored } else { CompressionMethod::Deflated };
    SimpleFileOptions::default().compression_method(method).last_modified_time(DateTime::DEFAULT)
}

fn zip(binary: &[u8], agent_files: &[(String, Bytes)]) -> Result<Bytes> {
    let options = zip_options();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("bootstrap", options.unix_permissions(0o755))?;
    zip.write_all(binary)?;
    for (path, content) in agent_files {
        zip.start_file(format!("agent/{path}"), options.unix_permissions(0o644))?;
        zip.write_all(content)?;
    }
    Ok(zip.finish()?.into_inner().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documents_travel_as_one_file_and_only_with_the_turn_function() {
        let files =
            ["agent.toml", "knowledge/a.md", "knowledge/b/c.md"].map(|path| (path.to_owned(), path.into()));
        let bundle = Bundle::of(files.into(), read_document).unwrap();
        let carried = |function| -> Vec<_> {
            files_for(function, &bundle).into_iter().map(|(path, bytes)| (path, !bytes.is_empty())).collect()
        };
        let expected =
            |is_whole| [("agent.toml".into(), true), ("knowledge/.threadline-index".into(), is_whole)];
        assert_eq!(carried(Function::Turn), expected(true));
        assert_eq!(carried(Function::Delivery), expected(false));
        assert!(carried(Function::Ingress).is_empty() && carried(Function::Sandbox).is_empty());
    }
}
