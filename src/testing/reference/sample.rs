//! Sampling, by a sort.

use super::array::{Expected, View};
use super::number::to_f64;
use crate::DType;

/// One row's options of [`sample`](crate::sample).
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// Where in the kept probability the token lies.
    pub uniform: f64,
    /// See [`Sample::temperature`](crate::Sample::temperature).
    pub temperature: f64,
    /// See [`Sample::top_k`](crate::Sample::top_k).
    pub top_k: usize,
    /// See [`Sample::top_p`](crate::Sample::top_p).
    pub top_p: f64,
    /// See [`Sample::min_p`](crate::Sample::min_p).
    pub min_p: f64,
}

/// The result of [`sample`](crate::sample), with each row's options from `draws`.
pub fn sample<'a>(logits: View<'a>, draws: impl Fn(usize) -> Draw + Send + Sync + 'a) -> Expected<'a> {
    Expected::new(DType::U32, vec![logits.shape()[0]], move |row| {
        let (draw, mut running) = (draws(row), 0.0);
        let weights = kept_weights(&logits, row, draw);
        let goal = draw.uniform * weights.iter().sum::<f64>();
        let exceeds = |weight: &f64| {
            running += weight;
            *weight > 0.0 && running > goal
        };
        weights.iter().position(exceeds).or(weights.iter().rposition(|&weight| weight > 0.0)).unwrap_or(0) as u64
    })
}

/// Each token's probability over the greatest in a row of `logits`, or 0 if it is not kept.
pub fn kept_weights(logits: &View, row: usize, Draw { temperature, top_k, top_p, min_p, .. }: Draw) -> Vec<f64> {
    let len = logits.shape()[1];
    let logit = |token: usize| Some(to_f64(logits.get(row * len + token))).filter(|logit| !logit.is_nan());
    // Adding 0 gives both zeros one sign.
    let mut order = Vec::from_iter((0..len).map(|token| (token, logit(token).unwrap_or(f64::NEG_INFINITY) + 0.0)));
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    let ((first, peak), mut weights) = (order[0], vec![0.0; len]);
    weights[first] = 1.0;
    if temperature > 0.0 && peak.is_finite() {
        order.truncate(if top_k == 0 { len } else { top_k });
        let weight = |logit: f64| {
            if logit.is_finite() { libm::exp((logit - peak) / temperature.clamp(1e-37, 1e30)) } else { 0.0 }
        };
        let (total, mut before) = (order.iter().map(|&(_, logit)| weight(logit)).sum::<f64>(), 0.0);
        for (token, logit) in order {
            if (top_p >= 1.0 || before < top_p * total) && weight(logit) >= min_p.min(1.0) {
                weights[token] = weight(logit);
            }
            before += weight(logit);
        }
    }
    weights
}
