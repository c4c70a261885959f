//! Top-k sampling for a language model: the selection is recorded once as a CubeCL graph, and replayed for each token.
//!
//! ```sh
//! cargo run --release --example sampling
//! ```

use std::env;

use anyhow::{Context, Result, ensure};
use cubeops::cubecl::{bytes::Bytes, client::Graph};
use cubeops::{Client, DType, Tensor};
use half::f16;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const BATCH: usize = 8;
const VOCABULARY: usize = 128_256;
const K: usize = 50;
const STEPS: usize = 10;
const TEMPERATURE: f32 = 0.8;

fn main() -> Result<()> {
    let (device, client) = cubeops::find(&env::var("CUBEOPS_DEVICE").unwrap_or_else(|_| "auto".into()))?;
    println!("top {K} of {BATCH} × {VOCABULARY} f16 logits on {}", device.name);

    // A graph remembers buffers, not tensors: every replay reads and writes these three.
    let logits = Tensor::from_slice(&client, &vec![f16::ZERO; BATCH * VOCABULARY], [BATCH, VOCABULARY])?;
    let scores = Tensor::empty(&client, DType::F16, [BATCH, K])?;
    let ids = Tensor::empty(&client, DType::U32, [BATCH, K])?;
    let graph = record(&client, || cubeops::top_k_into(&logits, K, Some(&scores), Some(&ids)))?;

    let input = logits.to_handle()?.handle;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    for step in 0..STEPS {
        // A model would write its logits on the device.
        let fresh: Vec<f16> = (0..BATCH * VOCABULARY).map(|_| logit(&mut rng)).collect();
        client.write(&input, Bytes::from_elems(fresh.clone()));
        // SAFETY: the three tensors outlive the graph, and only this thread, whose stream recorded it, uses them.
        unsafe { graph.replay() }?;

        let (scores, ids) = (scores.to_vec::<f16>()?, ids.to_vec::<u32>()?);
        let mut tokens = Vec::new();
        for ((row, scores), ids) in fresh.chunks(VOCABULARY).zip(scores.chunks(K)).zip(ids.chunks(K)) {
            check(row, scores, ids).with_context(|| format!("step {step}"))?;
            tokens.push(ids[draw(scores, &mut rng)]);
        }
        println!("step {step}: {tokens:6?}");
    }
    println!("Every replay matches a sort on the host.");
    Ok(())
}

/// Records the launches of `work`.
fn record(client: &Client, work: impl Fn() -> cubeops::Result<()>) -> cubeops::Result<Graph> {
    client.graph_prepare()?;
    // The first call compiles the kernels, and leaves in the pools the scratch memory that the recorded one needs.
    let recorded = work().and_then(|()| Ok(client.start_capture()?)).and_then(|()| work());
    // Also after a failure, as this is what frees the stream.
    let graph = client.stop_capture();
    recorded?;
    Ok(graph?)
}

/// An exponential tail, so that a few tokens stand out.
fn logit(rng: &mut Xoshiro256PlusPlus) -> f16 {
    f16::from_f32(-(1.0 - rng.random::<f32>()).ln() - 4.0)
}

/// A position drawn from the softmax of `scores`, which descend.
fn draw(scores: &[f16], rng: &mut Xoshiro256PlusPlus) -> usize {
    let weight = |score: &f16| ((score.to_f32() - scores[0].to_f32()) / TEMPERATURE).exp();
    let mut left = rng.random::<f32>() * scores.iter().map(weight).sum::<f32>();
    let spends_the_rest = |score: &f16| {
        left -= weight(score);
        left < 0.0
    };
    scores.iter().position(spends_the_rest).unwrap_or(0)
}

/// Half precision has many ties, and the lower id must win each.
fn check(row: &[f16], scores: &[f16], ids: &[u32]) -> Result<()> {
    let mut best: Vec<(f16, u32)> = row.iter().copied().zip(0..).collect();
    let order = |a: &(f16, u32), b: &(f16, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    best.select_nth_unstable_by(K, order).0.sort_by(order);
    let found: Vec<(f16, u32)> = scores.iter().copied().zip(ids.iter().copied()).collect();
    ensure!(found == best[..K], "the device found {found:?}, but the host {:?}", &best[..K]);
    Ok(())
}
