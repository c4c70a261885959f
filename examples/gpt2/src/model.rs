//! GPT-2: from one token, at a position that the device holds, to the logits of the next.
//!
//! An activation has the shape `[1, width, 1]`, which is what `dense` takes and gives.

use std::ops::Range;

use cubeops::{
    Activation, Dense, Expr, Norm, Result, ScatterOp, Tensor, contiguous, dense, gather, gather_into, normalize,
    scatter_into, softmax,
};

use crate::{config::Config, weights::Weights};

pub struct Model {
    /// Ranges of the columns of `[vocabulary, width]`, as the whole may be larger than a buffer.
    token_embedding: Vec<(Range<usize>, Tensor)>,
    /// `[context, width]`.
    position_embedding: Tensor,
    blocks: Vec<Block>,
    final_norm: LayerNorm,
    heads: usize,
}

/// The keys and values so far: `[2, heads, positions, width / heads]` for each block.
pub struct Cache(Vec<Tensor>);

impl Model {
    pub fn load(config: &Config, weights: &Weights) -> anyhow::Result<Self> {
        let (width, inner) = (config.width.get(), config.inner_width());
        let token_embedding = weights.load_in_parts("wte.weight", [config.vocabulary.get(), width])?;
        let position_embedding = weights.load("wpe.weight", &[config.context, width])?;

        let linear = |name: &str, inputs, outputs| Linear::load(weights, name, inputs, outputs);
        let norm = |name: &str, offset: &Tensor| LayerNorm::load(weights, name, config, offset);
        let mut offset = Tensor::zeros(position_embedding.client(), position_embedding.dtype(), [width, 1])?;
        let mut blocks = Vec::new();
        for layer in 0..config.layers {
            let name = |part| format!("h.{layer}.{part}");
            let attention_out = linear(&name("attn.c_proj"), width, width)?;
            let mlp_out = linear(&name("mlp.c_proj"), inner, width)?;
            let attention_norm = norm(&name("ln_1"), &offset)?;
            offset = (&offset + &attention_out.bias).eval()?;
            let mlp_norm = norm(&name("ln_2"), &offset)?;
            offset = (&offset + &mlp_out.bias).eval()?;
            blocks.push(Block {
                attention_norm,
                attention_in: linear(&name("attn.c_attn"), width, 3 * width)?,
                attention_out: attention_out.weight,
                mlp_norm,
                mlp_in: linear(&name("mlp.c_fc"), width, inner)?,
                mlp_out: mlp_out.weight,
            });
        }
        let final_norm = norm("ln_f", &offset)?;
        Ok(Self { token_embedding, position_embedding, blocks, final_norm, heads: config.heads.get() })
    }

    /// A cache for at least so many positions.
    pub fn cache(&self, positions: usize) -> Result<Cache> {
        let like = &self.position_embedding;
        // Rows of scores are read quickest in whole vectors.
        let shape = [2, self.heads, positions.next_multiple_of(8), like.shape()[1] / self.heads];
        // Later positions get a weight of 0, which would not hide a NaN in their values.
        let zeros = |_| Tensor::zeros(like.client(), like.dtype(), shape);
        self.blocks.iter().map(zeros).collect::<Result<_>>().map(Cache)
    }

    /// Adds a token to the cache, and gives logits of `[1, vocabulary]`. `token` and `position` are one `u32` each.
    pub fn forward(&self, token: &Tensor, position: &Tensor, cache: &Cache) -> Result<Tensor> {
        let mut x = self.embed(token, position)?;
        for (block, cache) in self.blocks.iter().zip(&cache.0) {
            x = block.forward(&x, position, cache)?;
        }
        self.unembed(&self.final_norm.forward(&x)?)
    }

    fn embed(&self, token: &Tensor, position: &Tensor) -> Result<Tensor> {
        let place = gather(&self.position_embedding, position, 0)?;
        let word = Tensor::empty(place.client(), place.dtype(), place.shape())?;
        for (columns, part) in &self.token_embedding {
            gather_into(part, token, 0, &word.slice(1, columns.clone())?)?;
        }
        (&word + &place).eval()?.unsqueeze(-1)
    }

    /// The product with the token embedding. Each part takes the sum so far as its bias.
    fn unembed(&self, x: &Tensor) -> Result<Tensor> {
        let mut sum = None;
        for (columns, part) in &self.token_embedding {
            let x = x.slice(1, columns.clone())?;
            sum = Some(dense(&x, &part.unsqueeze(-1)?, sum.as_ref(), Dense::linear())?.squeeze(0)?);
        }
        sum.expect("the width is not 0").transpose(0, 1)
    }
}

/// `dense` adds one tensor to its product. The two layers that end in the residual stream give it that stream, which
/// saves a launch each, and leave their biases to the norms that read it: see [`LayerNorm::offset`].
struct Block {
    attention_norm: LayerNorm,
    attention_in: Linear,
    attention_out: Tensor,
    mlp_norm: LayerNorm,
    mlp_in: Linear,
    mlp_out: Tensor,
}

impl Block {
    fn forward(&self, x: &Tensor, position: &Tensor, cache: &Tensor) -> Result<Tensor> {
        let qkv = self.attention_in.forward(&self.attention_norm.forward(x)?, Dense::linear())?;
        let attended = attend(&qkv, position, cache)?.reshape(x.shape())?;
        let x = dense(&attended, &self.attention_out, Some(&x.squeeze(0)?), Dense::linear())?;

        let hidden = self.mlp_in.forward(&self.mlp_norm.forward(&x)?, Dense::linear().then(Activation::GeluTanh))?;
        dense(&hidden, &self.mlp_out, Some(&x.squeeze(0)?), Dense::linear())
    }
}

/// Writes the token's keys and values to the cache, and attends to all positions up to its own.
fn attend(qkv: &Tensor, position: &Tensor, cache: &Tensor) -> Result<Tensor> {
    let (heads, head_width) = (cache.shape()[1], cache.shape()[3]);
    let qkv = qkv.reshape([3, heads, 1, head_width])?;
    scatter_into(cache, position, &qkv.slice(0, 1..)?, ScatterOp::Replace.along(2), cache)?;

    // To `dense` the heads are a batch, in which each entry has weights of its own.
    let queries = qkv.select(0, 0)?.transpose(1, 2)?;
    let keys = cache.select(0, 0)?.unsqueeze(-1)?;
    let values = cache.select(0, 1)?.transpose(1, 2)?.unsqueeze(-1)?;
    let scores = dense(&queries, &keys, None, Dense::linear())? / (head_width as f64).sqrt();
    let shares = softmax(Expr::index(1).less_equal(position).if_else(scores, f32::NEG_INFINITY), 1)?;
    dense(&shares, &values, None, Dense::linear())
}

struct Linear {
    /// `[outputs, inputs, 1]`.
    weight: Tensor,
    /// `[outputs, 1]`.
    bias: Tensor,
}

impl Linear {
    /// A checkpoint has a row for each input, and `dense` is quickest with a row for each output.
    fn load(weights: &Weights, name: &str, inputs: usize, outputs: usize) -> anyhow::Result<Self> {
        let weight = weights.load(&format!("{name}.weight"), &[inputs, outputs])?;
        Ok(Self {
            weight: contiguous(&weight.transpose(0, 1)?)?.unsqueeze(-1)?,
            bias: weights.load(&format!("{name}.bias"), &[outputs])?.unsqueeze(-1)?,
        })
    }

    fn forward(&self, x: &Tensor, options: Dense) -> Result<Tensor> {
        dense(x, &self.weight, Some(&self.bias), options)
    }
}

/// A norm of the residual stream. Its tensors are `[width, 1]`.
struct LayerNorm {
    /// What the stream lacks here: the sum of the biases of all the layers that have added to it.
    offset: Tensor,
    weight: Tensor,
    bias: Tensor,
    epsilon: f64,
}

impl LayerNorm {
    fn load(weights: &Weights, name: &str, config: &Config, offset: &Tensor) -> anyhow::Result<Self> {
        let load = |part| anyhow::Ok(weights.load(&format!("{name}.{part}"), &[config.width.get()])?.unsqueeze(-1)?);
        Ok(Self { offset: offset.clone(), weight: load("weight")?, bias: load("bias")?, epsilon: config.epsilon })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        normalize(x + &self.offset, Some(&self.weight), Some(&self.bias), Norm::Layer.over([1]).epsilon(self.epsilon))
    }
}
