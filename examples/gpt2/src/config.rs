//! A model's `config.json`.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Deserialize)]
pub struct Config {
    #[serde(rename = "vocab_size")]
    pub vocabulary: NonZeroUsize,
    /// The most tokens in a text.
    #[serde(rename = "n_positions")]
    pub context: usize,
    #[serde(rename = "n_embd")]
    pub width: NonZeroUsize,
    #[serde(rename = "n_head")]
    pub heads: NonZeroUsize,
    #[serde(rename = "n_layer")]
    pub layers: usize,
    n_inner: Option<usize>,
    #[serde(rename = "layer_norm_epsilon")]
    pub epsilon: f64,
    #[serde(rename = "bos_token_id")]
    pub start_of_text: Option<u32>,
    #[serde(rename = "eos_token_id")]
    pub end_of_text: Option<u32>,
}

impl Config {
    /// Refuses other architectures, and the variants of GPT-2 that compute something else from the same weights.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(bytes)?;
        ensure!(json["model_type"] == "gpt2", "this is no GPT-2: its model_type is {}", json["model_type"]);
        for (key, supported) in [
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ] {
            let value = json.get(key).unwrap_or(&supported);
            ensure!(*value == supported, "{key} is {value}, and only {supported} is supported");
        }
        let config = Self::deserialize(json)?;
        ensure!(config.width.get() % config.heads == 0, "n_embd is not a multiple of n_head");
        Ok(config)
    }

    /// The width inside a feed-forward layer.
    pub fn inner_width(&self) -> usize {
        self.n_inner.unwrap_or(self.width.get().saturating_mul(4))
    }
}
