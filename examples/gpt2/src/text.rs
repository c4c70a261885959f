//! From text to tokens, and back.

use std::io::Write;

use anyhow::{Context, Error, Result, bail, ensure};
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

use crate::config::Config;

/// A prompt's tokens: at least one, and fewer than the context holds.
pub fn encode(tokenizer: &Tokenizer, prompt: &str, config: &Config) -> Result<Vec<u32>> {
    let encodings = tokenizer.encode(prompt, &EncodeOptions::default()).wait().map_err(Error::from_boxed)?;
    let mut ids = Vec::from_iter(encodings.iter().flat_map(|encoding| encoding.ids()).copied());
    if ids.is_empty() {
        ids.push(config.start_of_text.context("the prompt is empty, and the model has no token to start a text")?);
    }
    let (len, context) = (ids.len(), config.context);
    ensure!(len < context, "the prompt has {len} tokens, which leaves no room in the model's context of {context}");
    if let Some(id) = ids.iter().find(|&&id| id as usize >= config.vocabulary.get()) {
        bail!("the prompt has the token {id}, but the model knows only {}", config.vocabulary);
    }
    Ok(ids)
}

/// Writes tokens as they come.
pub enum Printer<'a> {
    /// `held` are tokens that end within a character.
    Text {
        tokenizer: &'a Tokenizer,
        held: Vec<u32>,
    },
    Ids {
        separator: &'static str,
    },
}

impl<'a> Printer<'a> {
    pub fn text(tokenizer: &'a Tokenizer) -> Self {
        Self::Text { tokenizer, held: Vec::new() }
    }

    pub fn ids() -> Self {
        Self::Ids { separator: "" }
    }

    pub fn print(&mut self, ids: &[u32], out: &mut impl Write) -> Result<()> {
        match self {
            Self::Text { tokenizer, held } => {
                held.extend(ids);
                let text = decode(tokenizer, held)?;
                if !text.ends_with(char::REPLACEMENT_CHARACTER) {
                    held.clear();
                    write!(out, "{text}")?;
                }
            }
            Self::Ids { separator } => {
                for id in ids {
                    write!(out, "{separator}{id}")?;
                    *separator = " ";
                }
            }
        }
        Ok(out.flush()?)
    }

    /// Writes what is held, and ends the line.
    pub fn finish(self, out: &mut impl Write) -> Result<()> {
        if let Self::Text { tokenizer, held } = self {
            write!(out, "{}", decode(tokenizer, &held)?)?;
        }
        Ok(writeln!(out)?)
    }
}

fn decode(tokenizer: &Tokenizer, ids: &[u32]) -> Result<String> {
    tokenizer.decode(ids, &DecodeOptions::keep_specials()).map_err(Error::from_boxed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Files;

    #[test]
    fn a_character_that_is_split_over_tokens_comes_out_whole() {
        let json = Files::find("distilbert/distilgpt2").unwrap().read("tokenizer.json").unwrap();
        let (tokenizer, text) = (tokenizers::from_bytes(json).unwrap(), "Crabs 🦀 in 東京");
        let ids = tokenizer.encode(text, &EncodeOptions::default()).wait().unwrap()[0].ids().to_vec();
        assert!(ids.iter().any(|&id| decode(&tokenizer, &[id]).unwrap().contains(char::REPLACEMENT_CHARACTER)));

        let (mut printer, mut out) = (Printer::text(&tokenizer), Vec::new());
        ids.iter().for_each(|&id| printer.print(&[id], &mut out).unwrap());
        assert_eq!(str::from_utf8(&out), Ok(text));
    }
}
