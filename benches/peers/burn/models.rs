//! Training steps, with Adam, in `f32`.

use anyhow::ensure;
use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::nn::{attention::generate_autoregressive_mask, loss::CrossEntropyLossConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::relu;
use burn::tensor::module::{avg_pool2d, interpolate};
use burn::tensor::ops::{AvgPoolOptions, InterpolateMode, InterpolateOptions};
use burn::tensor::{Device, Distribution, Int, Tensor};

use crate::timing::{Call, Calls, Case};

/// The steps of a model, once its loss is seen to fall.
fn training<M: Module + 'static>(model: M, loss: impl Fn(&M) -> Tensor<1> + 'static) -> anyhow::Result<Calls> {
    let (mut model, mut optimiser) = (Some(model), AdamConfig::new().init());
    let mut step = move || {
        let before = model.take().expect("each step leaves a model");
        let loss = loss(&before);
        let grads = GradientsParams::from_grads(loss.backward(), &before);
        model = Some(optimiser.step(1e-4, before, grads));
        loss
    };
    let losses: [f32; 4] = std::array::from_fn(|_| step().into_scalar());
    ensure!(losses[3] < losses[0], "the losses were {losses:?}");
    let call: Call = Box::new(move || Ok(Box::new(step())));
    Ok(Calls::new(call))
}

/// Two levels down and up again, all 32 channels wide. A skip connection is a sum.
#[derive(Module, Debug)]
struct UNet {
    down: Vec<Conv2d>,
    up: Vec<Conv2d>,
}

/// On 16 pictures of 128 × 128.
fn unet(mode: InterpolateMode, device: &Device) -> anyhow::Result<Calls> {
    let conv = |_| Conv2dConfig::new([32, 32], [3, 3]).with_padding(PaddingConfig2d::Same).init(device);
    let [pictures, targets] =
        [(); 2].map(|()| Tensor::<4>::random([16, 128, 128, 32], Distribution::Default, device).permute([0, 3, 1, 2]));
    training(UNet { down: (0..2).map(conv).collect(), up: (0..2).map(conv).collect() }, move |net| {
        let (mut x, mut skips) = (pictures.clone(), Vec::new());
        for conv in &net.down {
            let fine = relu(conv.forward(x));
            x = avg_pool2d(fine.clone(), AvgPoolOptions::new([2, 2]));
            skips.push(fine);
        }
        for (conv, skip) in net.up.iter().zip(skips.into_iter().rev()) {
            let [.., height, width] = skip.dims();
            x = relu(conv.forward(
                interpolate(x, InterpolateOptions::new(mode.clone()).with_output_size([height, width])) + skip,
            ));
        }
        (x - targets.clone()).square().mean()
    })
}

#[derive(Module, Debug)]
struct LanguageModel {
    tokens: Embedding,
    layers: TransformerEncoder,
    head: Linear,
}

/// Two layers of width 256, on 64 sequences of 256 tokens out of 1,024. Unless it `embeds`, it starts from fixed vectors,
/// and has no call that `install` takes over.
fn language_model(embeds: bool, device: &Device) -> anyhow::Result<Calls> {
    const BATCH: usize = 64;
    const LEN: usize = 256;
    const WIDTH: usize = 256;
    const TOKENS: usize = 1024;
    let model = LanguageModel {
        tokens: EmbeddingConfig::new(TOKENS, WIDTH).init(device),
        layers: TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 4, 2)
            .with_dropout(0.0)
            .with_norm_first(true)
            .init(device),
        head: LinearConfig::new(WIDTH, TOKENS).init(device),
    };
    let [ids, next] =
        [(); 2].map(|()| Tensor::<2, Int>::random([BATCH, LEN], Distribution::Uniform(0.0, TOKENS as f64), device));
    let vectors = Tensor::<3>::random([BATCH, LEN, WIDTH], Distribution::Normal(0.0, 1.0), device);
    let (mask, entropy) =
        (generate_autoregressive_mask(BATCH, LEN, device), CrossEntropyLossConfig::new().init(device));
    training(model, move |model| {
        let x = if embeds { model.tokens.forward(ids.clone()) } else { vectors.clone() };
        let logits = model.head.forward(model.layers.forward(TransformerEncoderInput::new(x).mask_attn(mask.clone())));
        entropy.forward(logits.reshape([BATCH * LEN, TOKENS]), next.clone().reshape([BATCH * LEN]))
    })
}

pub fn cases() -> Vec<Case> {
    let case = |name: &str, prepare: fn(&Device) -> anyhow::Result<Calls>| {
        Case::new(format!("model/{name}"), move |device| prepare(&device.clone().autodiff()))
    };
    vec![
        case("unet-nearest", |device| unet(InterpolateMode::Nearest, device)),
        Case { needs_install: true, ..case("unet-bilinear", |device| unet(InterpolateMode::Bilinear, device)) },
        case("language", |device| language_model(true, device)),
        case("language-no-embedding", |device| language_model(false, device)),
    ]
}
