//! One resized axis, with its coordinates as exact fractions.

use std::ops::Range;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Float, Signed, ToPrimitive, Zero};

use crate::DType;
use crate::kernels::resize::{FilterLaunch, Kind, Shape};
use crate::launch::number;

/// An exact number. Fractions are never reduced: they stay small, and reducing is most of their cost.
#[derive(Clone, Debug)]
pub(super) struct Exact {
    above: BigInt,
    /// Positive.
    below: BigInt,
}

impl Exact {
    pub fn ratio(above: usize, below: usize) -> Self {
        Self { above: above.into(), below: below.max(1).into() }
    }

    pub fn whole(value: usize) -> Self {
        Self::ratio(value, 1)
    }

    /// The value of a finite float, and 0 for any other.
    pub fn of(value: impl Into<f64>) -> Self {
        let value: f64 = value.into();
        if value == 0.0 || !value.is_finite() {
            return Self::whole(0);
        }
        let (mantissa, exponent, sign) = value.integer_decode();
        let zeros = mantissa.trailing_zeros();
        let (odd, exponent) = (BigInt::from(i64::from(sign) * (mantissa >> zeros) as i64), exponent + zeros as i16);
        Self { above: odd << exponent.max(0), below: BigInt::from(1) << (-exponent).max(0) }
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self { above: &self.above * &other.below + &other.above * &self.below, below: &self.below * &other.below }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&Self { above: -&other.above, below: other.below.clone() })
    }

    pub fn times(&self, other: &Self) -> Self {
        Self { above: &self.above * &other.above, below: &self.below * &other.below }
    }

    /// One over a number that is not negative, with 0 for 0.
    pub fn inverse(&self) -> Self {
        if self.above.is_zero() { self.clone() } else { Self { above: self.below.clone(), below: self.above.clone() } }
    }

    pub fn magnitude(&self) -> Self {
        Self { above: self.above.abs(), below: self.below.clone() }
    }

    /// A number that is not negative, rounded up. Saturates.
    pub fn ceiling(&self) -> usize {
        ((&self.above + &self.below - 1u8) / &self.below).to_usize().unwrap_or(usize::MAX)
    }

    pub fn is_negative(&self) -> bool {
        self.above.is_negative()
    }

    pub fn equals(&self, value: usize) -> bool {
        self.above == &self.below * value
    }

    pub fn to_f64(&self) -> f64 {
        match (self.above.to_i32(), self.below.to_i32()) {
            (Some(above), Some(below)) => f64::from(above) / f64::from(below),
            _ => BigRational::new_raw(self.above.clone(), self.below.clone()).to_f64().unwrap_or(f64::NAN),
        }
    }

    /// The words of the number with 96 bits after the point, rounded up, modulo 2^128.
    fn fixed(&self) -> [u32; 4] {
        let scaled = BigRational::new_raw(&self.above << 96, self.below.clone()).ceil().to_integer();
        let bits = (scaled & BigInt::from(u128::MAX)).to_u128().unwrap_or(0);
        [0, 32, 64, 96].map(|shift| (bits >> shift) as u32)
    }
}

/// An axis of `inputs` elements that becomes one of `outputs`. Output `o` reads at `origin + o * step`.
#[derive(Clone, Debug)]
pub(super) struct Filter {
    pub inputs: usize,
    pub outputs: usize,
    pub origin: Exact,
    pub step: Exact,
    pub shape: Shape,
    /// The inputs in one unit of a linear or cubic filter, if it is widened to antialias.
    pub width: Option<(Exact, f64)>,
    pub a: f64,
    pub drops: bool,
    pub transposed: bool,
    /// Only these results are made, if not all.
    pub slab: Option<Range<usize>>,
}

impl Filter {
    pub fn new(inputs: usize, outputs: usize, origin: Exact, step: Exact, shape: Shape) -> Self {
        Self { inputs, outputs, origin, step, shape, width: None, a: 0.0, drops: false, transposed: false, slab: None }
    }

    /// The filter for antialiasing, when so many inputs make an output.
    pub fn widened(self, width: Exact) -> Self {
        let rounded = width.to_f64();
        Self { width: (rounded > 1.0).then_some((width, rounded)), ..self }
    }

    fn unit(&self) -> f64 {
        self.width.as_ref().map_or(1.0, |width| width.1)
    }

    pub fn at(&self, o: usize) -> Exact {
        self.origin.plus(&self.step.times(&Exact::whole(o)))
    }

    /// The outputs whose coordinates are neither `below` nor `above` some range.
    pub fn outputs_within(&self, below: impl Fn(&Exact) -> bool, above: impl Fn(&Exact) -> bool) -> Range<usize> {
        let leading = |holds: &dyn Fn(&Exact) -> bool| {
            let mut range = 0..self.outputs;
            while !range.is_empty() {
                let middle = range.start.midpoint(range.end);
                range = if holds(&self.at(middle)) { middle + 1..range.end } else { range.start..middle };
            }
            range.start
        };
        if self.step.is_negative() {
            leading(&above)..leading(&|x| !below(x))
        } else {
            leading(&below)..leading(&|x| !above(x))
        }
    }

    /// The filter of only some outputs.
    pub fn restricted(self, outputs: &Range<usize>) -> Self {
        if outputs.len() == self.outputs {
            return self;
        }
        Self { outputs: outputs.len(), origin: self.at(outputs.start), ..self }
    }

    /// A range that holds every input that an output reads.
    pub fn inputs_read(&self) -> Range<usize> {
        let [first, last] = [0, self.outputs - 1].map(|o| self.at(o).to_f64());
        let margin = (self.window() + 1) as f64;
        let start = ((first.min(last) - margin) as usize).min(self.inputs - 1);
        let exact = self.shape != Shape::PickRounded;
        if exact { start..((first.max(last) + margin) as usize).clamp(start + 1, self.inputs) } else { 0..self.inputs }
    }

    pub fn picks(&self) -> bool {
        matches!(self.shape, Shape::Pick | Shape::PickRounded) && !self.transposed
    }

    /// The outputs that each input makes, if it only repeats them all a power of two times.
    pub fn copies(&self) -> Option<usize> {
        let copies = self.outputs / self.inputs;
        let repeats = self.picks()
            && self.slab.is_none()
            && copies.is_power_of_two()
            && copies * self.inputs == self.outputs
            // Coordinates in `f32` are exact up to there.
            && self.outputs <= 1 << 23
            && self.step.times(&Exact::whole(copies)).equals(1)
            && !self.origin.is_negative()
            && self.origin.minus(&self.step).is_negative();
        repeats.then_some(copies)
    }

    pub fn is_reversed(&self) -> bool {
        self.step.is_negative()
    }

    /// The extents of the tensor that is read and of the one that is written.
    pub fn extents(&self) -> (usize, usize) {
        let (read, written) = if self.transposed { (self.outputs, self.inputs) } else { (self.inputs, self.outputs) };
        (read, self.slab.as_ref().map_or(written, Range::len))
    }

    /// Taps on each side of a linear or cubic filter's coordinate.
    pub fn reach(&self) -> usize {
        match self.shape {
            Shape::Linear => self.unit().ceil() as usize,
            Shape::Cubic => (2.0 * self.unit()).ceil() as usize,
            _ => 0,
        }
    }

    /// The inputs that one output reads, at most.
    fn window(&self) -> usize {
        match self.shape {
            Shape::Pick | Shape::PickRounded => 1,
            Shape::Area => self.inputs.div_ceil(self.outputs) + usize::from(!self.inputs.is_multiple_of(self.outputs)),
            _ => 2 * self.reach(),
        }
    }

    /// At least as many elements as any `results` neighbouring results read between them.
    pub fn footprint(&self, results: usize) -> usize {
        if results == 1 && !self.transposed {
            return self.window().min(self.inputs);
        }
        let more = Exact::whole(results - 1);
        let step = self.step.magnitude();
        // `f32` coordinates stray by a few parts in 2^24 of the axis, and at least across a boundary.
        let stray = if self.shape == Shape::PickRounded { 1 + (self.extents().0 >> 21) } else { 0 };
        let bound = if !self.transposed {
            self.window().saturating_add(more.times(&step).ceiling().saturating_add(stray))
        } else if step.equals(0) {
            usize::MAX
        } else {
            // An edge is also read by the outputs that lie further past it than its taps reach.
            let (reach, inputs) = (self.reach() as f64, self.inputs as f64);
            let beyond = |o: usize| {
                let x = self.at(o).to_f64();
                ((-reach - x).max(x - (inputs - 1.0 + reach.max(1.0))) + 1.0 + 1e-6).floor() as usize
            };
            let window = Exact::whole(self.window() + beyond(0) + beyond(self.outputs - 1));
            let window = if self.shape == Shape::Area { step.plus(&Exact::whole(1)) } else { window };
            window.plus(&more).times(&step.inverse()).ceiling().saturating_add(stray)
        };
        bound.min(self.extents().0)
    }

    /// At least as many elements as any result reads.
    pub fn taps(&self) -> usize {
        self.footprint(1)
    }

    /// At least as many elements as lie under the padded spans of `results` neighbouring results.
    pub fn shared_loads(&self, results: usize) -> usize {
        // A transposed span may start anywhere near an edge, or for a rounded coordinate.
        let slack = if self.transposed { self.taps() } else { 0 };
        (Exact::whole(results - 1).times(&self.pace()).ceiling().saturating_add(self.taps() + slack))
            .min(self.extents().0)
    }

    pub fn shrinks(&self) -> bool {
        if self.transposed { self.inputs < self.outputs } else { self.outputs < self.inputs }
    }

    /// The elements that its span moves on by from one result to the next.
    pub fn pace(&self) -> Exact {
        let step = self.step.magnitude();
        if self.transposed { step.inverse() } else { step }
    }

    /// The kernel's argument, for tensors of `dtype`.
    pub fn args(&self, dtype: DType) -> FilterLaunch {
        let Self { shape, drops, transposed, .. } = *self;
        let reversed = self.is_reversed();
        let single = |value: f64| [(value as f32).to_bits(), 0, 0, 0];
        let (origin, step) = if shape == Shape::PickRounded {
            (single(self.origin.to_f64() / self.step.to_f64()), single(self.step.to_f64()))
        } else if reversed {
            (self.at(self.outputs - 1).fixed(), self.step.magnitude().fixed())
        } else {
            (self.origin.fixed(), self.step.fixed())
        };
        let zeros = self.width.iter().flat_map(|(width, _)| {
            let (end, hair) =
                (width.times(&Exact::whole(if shape == Shape::Cubic { 2 } else { 1 })), Exact::of(0.5f64.powi(60)));
            [end.minus(&hair), width.minus(&hair), width.plus(&hair)]
                .into_iter()
                .flat_map(|at| at.fixed().into_iter().skip(1))
        });
        FilterLaunch {
            origin: origin.into(),
            step: step.into(),
            inputs: self.inputs as u32,
            outputs: self.outputs as u32,
            skip: self.slab.as_ref().map_or(0, |slab| slab.start as u32),
            reach: self.reach() as u32,
            width: number(self.unit(), dtype),
            a: number(self.a, dtype),
            zeros: zeros.collect(),
            kind: Kind { shape, widened: self.width.is_some(), drops, reversed, transposed },
        }
    }
}
