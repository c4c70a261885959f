//! Files that a command writes: refusing them before the work, and not after it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use same_file::Handle;

/// Refuses outputs that cannot be written, or that are the same file as each other or as an input, by any link.
///
/// It leaves every file as it was.
pub fn check<'a>(
    outputs: impl IntoIterator<Item = &'a Path>,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let inputs: Vec<Handle> =
        inputs.into_iter().filter(|path| path.is_file()).filter_map(|path| Handle::from_path(path).ok()).collect();
    let (mut taken, mut created) = (Vec::new(), Vec::<PathBuf>::new());
    // Opening a pipe or a device, such as /dev/stdout, could disturb it.
    let mut files = outputs.into_iter().filter(|path| !path.exists() || path.is_file() || path.is_dir());
    let outcome = files.try_for_each(|path| {
        let (name, is_new) = (path.display(), !path.exists());
        let opened = File::options().append(true).create(true).open(path).and_then(Handle::from_file);
        let file = opened.with_context(|| format!("cannot write {name}"))?;
        created.extend(is_new.then(|| path.canonicalize()).transpose()?);
        ensure!(!inputs.contains(&file), "{name} is an input, and would be overwritten");
        ensure!(!taken.contains(&file), "{name} is the file of another output too");
        taken.push(file);
        Ok(())
    });
    drop(taken);
    created.iter().try_for_each(fs::remove_file)?;
    outcome
}
