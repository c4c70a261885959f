//! `sample`, as files give it, and which tokens may stand for the reference's.

use serde::{Deserialize, Serialize};

use super::reference::{Draw, View, kept_weights, to_f64};
use crate::{Sample, Setting, Tensor};

/// Options that may be operands instead, in their order.
const SETTINGS: [&str; 4] = ["temperature", "top_k", "top_p", "min_p"];
/// How far rounding may move a share of the probability.
const SLACK: f64 = 3e-6;

/// The options of `sample`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Sampling {
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    /// Which of those are operands. They follow `uniform`.
    #[serde(skip)]
    pub per_row: [bool; 4],
}

impl Sampling {
    /// Takes as operands those of the options that it lacks and that are `given`.
    pub(super) fn adopt(&mut self, given: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let own = [self.temperature.is_some(), self.top_k.is_some(), self.top_p.is_some(), self.min_p.is_some()];
        self.per_row = SETTINGS.map(given);
        let twice = (0..4).find(|&which| own[which] && self.per_row[which]);
        twice.map_or(Ok(()), |which| anyhow::bail!("`{}` is both an option and an operand", SETTINGS[which]))
    }

    pub(super) fn operands(&self) -> Vec<&'static str> {
        ["logits", "uniform"]
            .into_iter()
            .chain((0..4).filter(|&which| self.per_row[which]).map(|which| SETTINGS[which]))
            .collect()
    }

    fn lists<'a, T>(&self, operands: &'a [T]) -> [Option<&'a T>; 4] {
        let mut rest = operands[2..].iter();
        self.per_row.map(|per_row| per_row.then(|| rest.next()).flatten())
    }

    /// As the library takes them.
    pub(super) fn options(&self, operands: &[Tensor]) -> Sample {
        fn setting<T>(list: Option<&Tensor>, value: Option<T>, default: Setting<T>) -> Setting<T> {
            list.map(Setting::from).or(value.map(Setting::All)).unwrap_or(default)
        }
        let ([temperature, top_k, top_p, min_p], default) = (self.lists(operands), Sample::default());
        Sample {
            temperature: setting(temperature, self.temperature, default.temperature),
            top_k: setting(top_k, self.top_k, default.top_k),
            top_p: setting(top_p, self.top_p, default.top_p),
            min_p: setting(min_p, self.min_p, default.min_p),
        }
    }

    /// As the reference takes them, for one row.
    pub fn draw(&self, operands: &[View], row: usize) -> Draw {
        let [temperature, top_k, top_p, min_p] =
            self.lists(operands).map(|list| list.map(|list| to_f64(list.get(row))));
        Draw {
            uniform: to_f64(operands[1].get(row)).clamp(0.0, 1.0),
            temperature: temperature.or(self.temperature.map(f64::from)).unwrap_or(1.0),
            top_k: top_k.map(|k| k as usize).or(self.top_k).unwrap_or(0),
            top_p: top_p.or(self.top_p.map(f64::from)).unwrap_or(1.0),
            min_p: min_p.or(self.min_p.map(f64::from)).unwrap_or(0.0),
        }
    }

    /// Whether `token` is drawn from a row if `top_p`, `min_p` and `uniform` are each moved by a rounding error.
    pub(super) fn is_near(&self, operands: &[View], row: usize, token: usize) -> bool {
        let draw = self.draw(operands, row);
        let [narrow, wide] = [-SLACK, SLACK].map(|slack| {
            let top_p = if draw.top_p < 1.0 { draw.top_p + slack } else { 1.0 };
            kept_weights(&operands[0], row, Draw { top_p, min_p: draw.min_p * (1.0 - slack), ..draw })
        });
        if wide.get(token).is_none_or(|&weight| weight == 0.0) {
            return false;
        }
        let sum = |weights: &[f64]| weights.iter().sum::<f64>();
        let (start, end) = (sum(&narrow[..token]) / sum(&wide), sum(&wide[..=token]) / sum(&narrow));
        (start - SLACK..end + SLACK).contains(&draw.uniform)
    }
}
