//! The functions' binaries that a release carries inside the command, so that deploying compiles nothing.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use zip::ZipArchive;

use crate::args::Architecture;

/// A zip archive with a folder for each processor, laid out as cargo-lambda leaves it.
#[derive(Clone, Copy)]
pub struct Prebuilt(pub &'static [u8]);

impl Prebuilt {
    /// Writes one processor's binaries under `dir`, and gives their folder. With none asked for, a release
    /// that was built for a single processor gives that one.
    pub(super) fn unpack(self, asked: Option<Architecture>, dir: &Path) -> Result<PathBuf> {
        let mut zip =
            ZipArchive::new(Cursor::new(self.0)).context("this release is damaged: install it again")?;
        let paths: Vec<PathBuf> =
            (0..zip.len()).filter_map(|index| zip.by_index_raw(index).ok()?.enclosed_name()).collect();
        let is_carried = |it: &Architecture| paths.iter().any(|path| path.starts_with(it.name()));
        let first = Architecture::value_variants().iter().copied().find(is_carried);
        let first = first.context("this release carries no functions: pass --binaries")?;
        let name = asked.unwrap_or(first).name();
        if asked.is_some_and(|asked| !is_carried(&asked)) {
            bail!(
                "this release carries no functions for {name}: pass --arch {}, or --binaries",
                first.name()
            );
        }
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index)?;
            let Some(path) = entry.enclosed_name().filter(|path| entry.is_file() && path.starts_with(name))
            else {
                continue;
            };
            let path = dir.join(path);
            std::fs::create_dir_all(path.parent().unwrap_or(dir))
                .and_then(|()| std::io::copy(&mut entry, &mut std::fs::File::create(&path)?))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(dir.join(name))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn release(processors: &[&str]) -> Prebuilt {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for processor in processors {
            let options = zip::write::SimpleFileOptions::default();
            zip.add_directory(*processor, options).unwrap();
            zip.start_file(format!("{processor}/turn/bootstrap"), options).unwrap();
            zip.write_all(processor.as_bytes()).unwrap();
        }
        Prebuilt(zip.finish().unwrap().into_inner().leak())
    }

    fn unpacked(release: Prebuilt, asked: Option<Architecture>) -> Result<String> {
        let dir = tempfile::tempdir()?;
        let binaries = release.unpack(asked, dir.path())?;
        assert_eq!(std::fs::read_dir(dir.path())?.count(), 1, "only one processor's are written");
        Ok(std::fs::read_to_string(binaries.join("turn/bootstrap"))?)
    }

    #[test]
    fn a_release_gives_the_processor_that_is_asked_for_or_else_its_first() {
        let (both, one) = (release(&["x86_64", "arm64"]), release(&["x86_64"]));
        assert_eq!(unpacked(both, None).unwrap(), "arm64");
        assert_eq!(unpacked(both, Some(Architecture::X86_64)).unwrap(), "x86_64");
        assert_eq!(unpacked(one, None).unwrap(), "x86_64");
        let refusal = unpacked(one, Some(Architecture::Arm64)).unwrap_err().to_string();
        assert!(refusal.contains("for arm64: pass --arch x86_64"), "{refusal}");
    }
}
