//! The command line.

use std::num::NonZeroUsize;

use clap::{Parser, ValueEnum};
use cubeops::{DType, Sample};

/// Continues a text with GPT-2, on cubeops alone.
#[derive(Debug, Parser)]
pub struct Args {
    /// The text to continue. An empty one starts a new document
    pub prompt: String,
    /// A model's name on huggingface.co, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, value_name = "NAME|FOLDER", default_value = "distilbert/distilgpt2")]
    pub model: String,
    /// auto, cuda, wgpu, vulkan, metal, dx12 or gl, with an optional :N
    #[arg(long, env = "CUBEOPS_DEVICE", default_value = "auto")]
    pub device: String,
    /// The type of the weights, the activations and the cache
    #[arg(long, default_value = "f32")]
    pub dtype: Precision,
    /// The most tokens to generate
    #[arg(long, default_value = "64")]
    pub tokens: NonZeroUsize,
    /// Divides the logits. 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.8, allow_negative_numbers = true, value_parser = within(0.0, f32::INFINITY))]
    temperature: f32,
    /// Draw only from this many of the likeliest tokens
    #[arg(long)]
    top_k: Option<NonZeroUsize>,
    /// Draw only from the likeliest tokens whose probabilities add up to this
    #[arg(long, allow_negative_numbers = true, value_parser = within(0.0, 1.0))]
    top_p: Option<f32>,
    /// Draw only from tokens that have at least this share of the likeliest one's probability
    #[arg(long, allow_negative_numbers = true, value_parser = within(0.0, 1.0))]
    min_p: Option<f32>,
    /// Of the random numbers
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Keep the device busy for this long before the rate is timed, so that its clocks rise
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    pub warm_up: u16,
    /// Print the ids of the generated tokens, and no text
    #[arg(long)]
    pub ids: bool,
}

fn within(least: f32, most: f32) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("it must be a number from {least} to {most}"))
    }
}

impl Args {
    pub fn sampling(&self) -> Sample {
        let mut options = Sample::default().temperature(self.temperature);
        if let Some(k) = self.top_k {
            options = options.top_k(k.get());
        }
        if let Some(p) = self.top_p {
            options = options.top_p(p);
        }
        if let Some(p) = self.min_p {
            options = options.min_p(p);
        }
        options
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Precision {
    F32,
    F16,
}

impl From<Precision> for DType {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::F16 => Self::F16,
        }
    }
}
