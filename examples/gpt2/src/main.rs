//! GPT-2 on cubeops alone. [`model`] and [`decoder`] hold all that runs on the device.
//!
//! ```sh
//! cargo run --release -p gpt2 -- "The meaning of life is"
//! ```

mod args;
mod config;
mod decoder;
mod files;
mod model;
mod text;
mod weights;

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use clap::Parser;
use cubeops::{Client, DType};

use crate::{
    args::Args, config::Config, decoder::Decoder, files::Files, model::Model, text::Printer, weights::Weights,
};

fn main() -> Result<()> {
    match run(&Args::parse()) {
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => Ok(()),
        result => result,
    }
}

fn run(args: &Args) -> Result<()> {
    // The weights come last, so that a mistake does not wait for their download.
    let files = Files::find(&args.model)?;
    let config = Config::parse(&files.read("config.json")?).context("cannot use config.json")?;
    let tokenizer = tokenizers::from_bytes(files.read("tokenizer.json")?);
    let tokenizer = tokenizer.map_err(Error::from_boxed).context("cannot use tokenizer.json")?;
    let prompt = text::encode(&tokenizer, &args.prompt, &config)?;
    let (device, client) = cubeops::find(&args.device)?;
    let dtype = args.dtype.into();
    let model = load(&files.read("model.safetensors")?, &config, &client, dtype);
    let model = model.context("cannot load model.safetensors")?;

    let room = args.tokens.get().min(config.context - prompt.len());
    let warm_up = Duration::from_millis(args.warm_up.into());
    let decoder = Decoder::new(&client, &model, &prompt, room, &args.sampling(), args.seed, warm_up)?;

    let out = &mut io::stdout().lock();
    let mut printer = if args.ids { Printer::ids() } else { Printer::text(&tokenizer) };
    if !args.ids {
        write!(out, "{}", args.prompt)?;
        out.flush()?;
    }
    let (started, mut count) = (Instant::now(), 0);
    let mut ending = if room < args.tokens.get() { ", up to the end of the context" } else { "" };
    for group in decoder.generate() {
        let group = group?;
        let end = group.iter().position(|&id| Some(id) == config.end_of_text);
        printer.print(&group[..end.unwrap_or(group.len())], out)?;
        count += end.map_or(group.len(), |end| end + 1);
        if end.is_some() {
            ending = ", up to the end of the text";
            break;
        }
    }
    let rate = count as f64 / started.elapsed().as_secs_f64();
    printer.finish(out)?;
    Ok(writeln!(io::stderr(), "{count} tokens{ending}: {rate:.1} tokens/s in {dtype} on {}", device.name)?)
}

fn load(checkpoint: &[u8], config: &Config, client: &Client, dtype: DType) -> Result<Model> {
    Model::load(config, &Weights::new(checkpoint, client, dtype)?)
}
