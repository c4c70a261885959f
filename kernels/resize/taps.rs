//! Which inputs each output of one axis reads, and with what weights.
//!
//! A gradient is the same thing transposed, so each input sums its own too.

use cubecl::prelude::*;

use crate::kernels::numeric::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// The element that the coordinate lies in.
    Pick,
    /// The same, with PyTorch's coordinate in `f32`.
    PickRounded,
    /// The mean of the elements that meet the span from this coordinate to the next.
    Area,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub shape: Shape,
    /// Stretched to antialias.
    pub widened: bool,
    /// Taps past an edge are dropped, rather than given to the edge.
    pub drops: bool,
    /// Outputs run against the inputs.
    pub reversed: bool,
    /// It maps the gradient of the outputs to that of the inputs.
    pub transposed: bool,
}

/// A filter from `inputs` elements to `outputs`.
#[derive(CubeType, CubeLaunch)]
pub struct Filter {
    /// Output `o` reads at `origin + o * step`. Each is four words from the lowest, with 96 bits after the point and
    /// rounded up: the error stays under 2^-64, so a floor is exact. For `PickRounded` they are one `f32` each.
    pub origin: Sequence<u32>,
    pub step: Sequence<u32>,
    pub inputs: u32,
    pub outputs: u32,
    /// Results are numbered from this one.
    pub skip: u32,
    /// Taps on each side of the coordinate.
    pub reach: u32,
    /// The inputs in one unit of a widened filter, and the cubic's `a`.
    pub width: Number,
    pub a: Number,
    /// For a widened filter, three distances of three words each, from the lowest, with 64 bits after the point: just
    /// short of its end, and just short of and just past one unit.
    pub zeros: Sequence<u32>,
    #[cube(comptime)]
    pub kind: Kind,
}

#[cube]
impl Filter {
    /// The whole part of output `o`'s coordinate, and the top two words of its fraction.
    fn coordinate(&self, o: u32) -> (i32, u32, u32) {
        let mut sum = Array::<u32>::new(4usize);
        let mut carry = 0u32;
        #[unroll]
        for i in 0..4usize {
            let (step, origin) = (self.step[i], self.origin[i]);
            let partial = step * o + origin;
            sum[i] = partial + carry;
            carry = u32::mul_hi(step, o) + u32::cast_from(partial < origin) + u32::cast_from(sum[i] < partial);
        }
        (i32::reinterpret(sum[3]), sum[2], sum[1])
    }

    /// The first and last input of output `o`. Neither ever falls as `o` rises.
    fn inputs_of(&self, o: u32) -> (u32, u32) {
        let whole = self.coordinate(o).0;
        let mut first = whole;
        let mut last = whole;
        match comptime!(self.kind.shape) {
            Shape::Pick => {}
            Shape::PickRounded => {
                let place =
                    (f32::cast_from(o) + f32::reinterpret(self.origin[0usize])) * f32::reinterpret(self.step[0usize]);
                first = i32::cast_from(min(place, 2_147_483_000f32));
                last = first;
            }
            Shape::Area => {
                let (end, fraction, _) = self.coordinate(o + 1);
                last = end - i32::cast_from(fraction == 0);
            }
            _ => {
                first = whole + 1 - self.reach as i32;
                last = whole + self.reach as i32;
            }
        }
        let edge = self.inputs as i32 - 1;
        (clamp(first, 0i32, edge) as u32, clamp(last, 0i32, edge) as u32)
    }

    /// The filter at distance `t` in its outer or inner piece, and its second derivative there.
    fn curve(&self, t: Real, #[comptime] outer: bool) -> (Real, Real) {
        let (one, two, a) = (real(1.0f64), real(2.0f64), self.a.get());
        if comptime!(self.kind.shape == Shape::Linear) {
            (one - t, real(0.0f64))
        } else if outer {
            (a * (t - one) * (t - two) * (t - two), a * (real(6.0f64) * t - real(10.0f64)))
        } else {
            ((t - one) * (((a + two) * t - one) * t - one), real(6.0f64) * (a + two) * t - two * (a + real(3.0f64)))
        }
    }

    /// The weights of taps `first..=last` on one side, where tap `k` lies `k + shift` from the coordinate.
    fn side(&self, first: i32, last: i32, shift: Real) -> Real {
        let mut sum = real(0.0f64);
        let mut start = 0i32;
        #[unroll]
        for piece in 0..comptime!(if self.kind.shape == Shape::Cubic { 2i32 } else { 1i32 }) {
            if comptime!(self.kind.widened) {
                // A cubic's sum over even steps follows from its value and curvature in their middle: no loop is
                // needed.
                let width = self.width.get();
                let end = i32::cast_from((width * real(comptime!(piece as f64 + 1.0)) - shift).ceil());
                let from = max(first, start);
                let count = Real::cast_from(max(min(last + 1, end), from) - from);
                let middle = Real::cast_from(from) + shift + (count - real(1.0f64)) * real(0.5f64);
                let (value, curvature) = self.curve(middle / width, comptime!(piece == 1));
                sum += count * (value + curvature * (count * count - real(1.0f64)) / (real(24.0f64) * width * width));
                start = end;
            } else {
                let value = self.curve(shift + real(comptime!(piece as f64)), comptime!(piece == 1)).0;
                sum += select(first <= piece && last >= piece, value, real(0.0f64));
            }
        }
        sum
    }

    /// The weights of the taps from `first` to `last`, counted from the coordinate's whole part.
    fn mass(&self, first: i32, last: i32, fraction: Real) -> Real {
        self.side(0 - last, 0 - first, fraction) + self.side(first - 1, last - 1, real(1.0f64) - fraction)
    }

    /// Whether a distance has reached number `which` of the `zeros`.
    fn reaches(&self, distance: (u32, u32, u32), #[comptime] which: usize) -> bool {
        let (low, high) = (self.zeros[comptime!(3 * which)], self.zeros[comptime!(3 * which + 1)]);
        let whole = self.zeros[comptime!(3 * which + 2)];
        distance.2 > whole || (distance.2 == whole && (distance.1 > high || (distance.1 == high && distance.0 >= low)))
    }

    /// Whether a widened filter is exactly 0 over the taps from `first` to `last`, which rounding would not show.
    fn vanishes(&self, first: i32, last: i32, high: u32, low: u32) -> bool {
        let after = first > 0;
        let nearest = (select(after, !low, low), select(after, !high, high), select(after, first - 1, 0 - last) as u32);
        let at_one = first == last && self.reaches(nearest, 1usize) && !self.reaches(nearest, 2usize);
        (after || last <= 0) && (self.reaches(nearest, 0usize) || at_one)
    }

    /// The weight of input `i`, which is among the inputs of output `o`.
    fn weight_of(&self, o: u32, i: u32) -> Real {
        let kind = comptime!(self.kind);
        match kind.shape {
            Shape::Pick | Shape::PickRounded => real(1.0f64),
            Shape::Area => {
                let (first, last) = self.inputs_of(o);
                real(1.0f64) / Real::cast_from(last - first + 1)
            }
            _ => {
                let (whole, high, low) = self.coordinate(o);
                let word = real(comptime!(0.5f64.powi(32)));
                let fraction = (Real::cast_from(high) + Real::cast_from(low) * word) * word;
                let (tap, reach) = (i as i32 - whole, self.reach as i32);
                let first = if kind.drops { tap } else { select(i == 0, 0 - reach, tap) };
                let last = if kind.drops { tap } else { select(i + 1 == self.inputs, reach, tap) };
                let mut own = self.mass(first, last, fraction);
                if kind.widened {
                    own = select(self.vanishes(first, last, high, low), real(0.0f64), own);
                }
                if comptime!(kind.drops || kind.widened) {
                    let first = if kind.drops { 0 - whole } else { 0 - reach };
                    let last = if kind.drops { self.inputs as i32 - 1 - whole } else { reach };
                    let total = self.mass(first, last, fraction);
                    select(total == real(0.0f64), own, own / total)
                } else {
                    own
                }
            }
        }
    }

    /// The number of outputs whose `last` input, or else whose first, is less than `bound`.
    fn outputs_below(&self, bound: u32, #[comptime] last: bool) -> u32 {
        let mut low = 0u32;
        let mut high = self.outputs;
        while low < high {
            let middle = low + (high - low) / 2;
            let span = self.inputs_of(middle);
            let below = (if last { span.1 } else { span.0 }) < bound;
            low = select(below, middle + 1, low);
            high = select(below, high, middle);
        }
        low
    }

    fn oriented(&self, o: u32) -> u32 {
        if comptime!(self.kind.reversed) { self.outputs - 1 - o } else { o }
    }

    /// The first element that result `index` reads, and how many it reads.
    fn span(&self, index: u32) -> (u32, u32) {
        let index = index + self.skip;
        if comptime!(self.kind.transposed) {
            let (first, end) = (self.outputs_below(index, true), self.outputs_below(index + 1, false));
            (if comptime!(self.kind.reversed) { self.outputs - end } else { first }, end - first)
        } else {
            let (first, last) = self.inputs_of(self.oriented(index));
            (first, last - first + 1)
        }
    }

    /// The weight of `element`, which is in the span of result `index`.
    fn weight(&self, index: u32, element: u32) -> Real {
        let index = index + self.skip;
        if comptime!(self.kind.transposed) {
            self.weight_of(self.oriented(element), index)
        } else {
            self.weight_of(self.oriented(index), element)
        }
    }
}

/// Where one axis's taps lie in the table: rows of `results` words. The first has starts, the second counts, and the
/// rest the words of each tap's weights.
#[derive(CubeType, CubeLaunch)]
pub struct Section {
    pub base: usize,
    pub results: usize,
    /// What is read from the table is held to these: the last start of a span, its length, and its end.
    pub last_start: usize,
    pub taps: usize,
    pub inputs: usize,
    /// The type of a weight.
    #[cube(comptime)]
    pub dtype: DType,
}

/// The rows of a section that holds `taps` weights of `dtype` for each result.
pub const fn section_rows(taps: usize, dtype: DType) -> usize {
    2 + taps * dtype.size() / 4
}

#[cube]
impl Section {
    pub fn place(&self, index: usize, tap: usize, #[comptime] word: usize) -> usize {
        self.base + (2 + word + tap * comptime!(self.dtype.size() / 4)) * self.results + index
    }
}

/// Taps that are worked out where they are needed.
#[derive(CubeType, CubeLaunch)]
pub struct Computed {
    pub filter: Filter,
    pub padding: ComptimeOption<Padding>,
}

/// Every span gets so many `taps`: it is padded with weights of 0, and moved to lie within the axis.
#[derive(CubeType, CubeLaunch)]
pub struct Padding {
    pub taps: usize,
    pub last_start: usize,
}

#[cube]
impl Computed {
    pub fn span(&self, index: usize) -> (usize, usize) {
        let (first, count) = self.filter.span(index as u32);
        #[comptime]
        match &self.padding {
            ComptimeOption::Some(padding) => (min(first as usize, padding.last_start), padding.taps),
            ComptimeOption::None => (first as usize, count as usize),
        }
    }

    /// The weight of any `element` for result `index`.
    pub fn weight(&self, index: usize, element: usize) -> Real {
        let (first, count) = self.filter.span(index as u32);
        select(element as u32 - first < count, self.filter.weight(index as u32, element as u32), real(0.0f64))
    }
}

/// The taps of one axis.
#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Taps {
    Computed(Computed),
    Tabled(Section),
}

#[cube]
impl Taps {
    /// The first element that result `index` reads, and how many it reads.
    pub fn span(&self, table: &[u32], index: usize) -> (usize, usize) {
        #[comptime]
        match self {
            Taps::Computed(computed) => computed.span(index),
            Taps::Tabled(section) => {
                let start = min(table[section.base + index] as usize, section.last_start);
                let count = table[section.base + section.results + index] as usize;
                (start, min(min(count, section.taps), section.inputs - start))
            }
        }
    }

    /// The weight of one tap of result `index`, whose span starts at `start`. A padded span's start is not used.
    pub fn weight(&self, table: &[u32], index: usize, start: usize, tap: usize) -> Real {
        #[comptime]
        match self {
            Taps::Computed(computed) =>
            {
                #[comptime]
                match &computed.padding {
                    ComptimeOption::Some(_) => computed.weight(index, computed.span(index).0 + tap),
                    ComptimeOption::None => computed.filter.weight(index as u32, (start + tap) as u32),
                }
            }
            Taps::Tabled(section) => {
                let dtype = comptime!(section.dtype);
                let high = if comptime!(dtype.size() == 8) {
                    table[section.place(index, tap, 1usize)]
                } else {
                    0u32.runtime()
                };
                Real::reinterpret(join(table[section.place(index, tap, 0usize)] ^ high, high, dtype))
            }
        }
    }
}
