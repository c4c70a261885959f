//! Decoding: one step is recorded, and replayed for every token.

use std::time::{Duration, Instant};
use std::{iter, ops::Range};

use cubeops::cubecl::future::block_on;
use cubeops::{Client, Expr, Recording, Result, Sample, Tensor, gather, random, sample};

use crate::model::Model;

/// Tokens that are read back together.
const GROUP: usize = 8;

/// A text on the device, and the step that extends it.
pub struct Decoder {
    /// It holds the weights, the cache and the position.
    step: Recording,
    /// The prompt, and room for the rest.
    tokens: Tensor,
    /// The places of that rest.
    generated: Range<usize>,
}

impl Decoder {
    /// Compiles and records the step, and feeds it all of a `prompt`, which is not empty, but its last token.
    /// Before that it repeats the first step for the time of a `warm_up`.
    pub fn new(
        client: &Client,
        model: &Model,
        prompt: &[u32],
        count: usize,
        sampling: &Sample,
        seed: u64,
        warm_up: Duration,
    ) -> Result<Self> {
        let generated = prompt.len()..prompt.len() + count;
        let tokens = Tensor::from_slice(client, &[prompt, &vec![0; count]].concat(), [generated.end])?;
        let cache = model.cache(generated.end)?;
        // The position is also the counter of the random state, so that each step draws a new number.
        let state = Tensor::from_slice(client, &[seed as u32, (seed >> 32) as u32, 0, 0], [4])?;
        let position = state.slice(0, 2..3)?;

        let step = cubeops::record(client, || {
            let logits = model.forward(&gather(&tokens, &position, 0)?, &position, &cache)?;
            let drawn = sample(&logits, &random(&state, [1])?, sampling)?;
            (&position + 1).eval_into(&position)?;
            let is_next = Expr::index(0).equal(&position) & position.greater_equal(prompt.len());
            is_next.if_else(&drawn, &tokens).eval_into(&tokens)
        })?;
        // Recording has taken a step. Starting over leaves every generated token to `generate`, which is timed.
        let start_over = || Expr::from(0).eval_into(&position);
        start_over()?;
        let started = Instant::now();
        while started.elapsed() < warm_up {
            (0..GROUP).try_for_each(|_| step.replay().and_then(|()| start_over()))?;
            tokens.sync()?;
        }

        (1..prompt.len()).try_for_each(|_| step.replay())?;
        tokens.sync()?;
        Ok(Self { step, tokens, generated })
    }

    /// The new tokens, in groups. The device works on the next group while the host waits for one.
    pub fn generate(&self) -> impl Iterator<Item = Result<Vec<u32>>> {
        let queue = |start: usize| -> Result<_> {
            let group = start..self.generated.end.min(start + GROUP);
            group.clone().try_for_each(|_| self.step.replay())?;
            Ok((group, self.tokens.to_vec_async::<u32>()))
        };
        let mut reads = self.generated.clone().step_by(GROUP).map(queue).peekable();
        iter::from_fn(move || {
            let queued = reads.next()?;
            reads.peek();
            Some(queued.and_then(|(group, read)| Ok(block_on(read)?[group].to_vec())))
        })
    }
}
