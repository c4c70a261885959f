//! Finding a model's files, in a folder or on huggingface.co.

use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::{HFClientSync, HFRepositorySync, RepoTypeModel};

pub enum Files {
    Folder(PathBuf),
    Hub(HFRepositorySync<RepoTypeModel>),
}

impl Files {
    /// The folder `model` if there is one, and else the model of that name.
    pub fn find(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        let is_name = matches!(
            Vec::from_iter(path.components())[..],
            [Component::Normal(_)] | [Component::Normal(_), Component::Normal(_)]
        );
        ensure!(is_name && !path.exists(), "`{model}` is neither a folder nor a name such as distilbert/distilgpt2");
        let (owner, name) = hf_hub::split_id(model);
        Ok(Self::Hub(HFClientSync::new()?.model(owner, name)))
    }

    /// A file's bytes. A download goes to the cache that Hugging Face's tools share.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let path = match self {
            Self::Folder(folder) => folder.join(name),
            Self::Hub(repo) => {
                let file = || repo.download_file().filename(name);
                let cached = file().local_files_only(true).send();
                let found = cached.or_else(|_| {
                    writeln!(io::stderr(), "Downloading {name}")?;
                    file().send()
                });
                found.with_context(|| format!("{} is no folder, and its {name} did not download", repo.repo_path()))?
            }
        };
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}
