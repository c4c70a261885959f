//! Each collective alone, with and without planes.

use cubecl::prelude::*;
use rstest::rstest;

use super::words;
use crate::kernels::collective::{
    cube::{reduce, scan},
    monoid::{load, store},
    plane, *,
};
use crate::kernels::io::*;
use crate::kernels::launch::*;
use crate::kernels::numeric::element;
use crate::launch::{Grid, Launch};
use crate::testing::hidden_capabilities;
use crate::{DType, Tensor};

const UNITS: usize = 128;
const POISON: u32 = 0x7b7b_7b7b;

fn scattered(len: usize) -> Vec<u32> {
    (1..=len as u32).map(|i| i.wrapping_mul(0x9e37_79b9).rotate_left(i)).collect()
}

/// Runs a kernel from `x` to `len` poisoned words.
fn run<K: Kernel + LaunchArg>(
    x: &[u32],
    len: usize,
    arguments: impl FnOnce(BufferArg, BufferArg) -> K::RuntimeArg,
) -> Vec<u32> {
    run_in::<K>(UNITS, x, len, arguments)
}

fn run_in<K: Kernel + LaunchArg>(
    units: usize,
    x: &[u32],
    len: usize,
    arguments: impl FnOnce(BufferArg, BufferArg) -> K::RuntimeArg,
) -> Vec<u32> {
    let (x, out) = (words(x, |_| {}), words(&vec![POISON; len], |_| {}));
    let mut launch = Launch::new(&x);
    let arguments = arguments(launch.words(&x), launch.words_mut(&out));
    // SAFETY: the checked mode holds every access to its array.
    unsafe { launch.run::<K>(Grid { cubes: 1, units }, arguments) }.unwrap();
    out.to_vec().unwrap()
}

/// Three operators at once. Words 0 and 1 are a map `a * x + b`, whose order matters. Then come, as `f32`, a maximum
/// with the sum of exponentials below it, and a count with a mean and a spread.
#[derive(CubeType)]
struct Statistics {}

#[cube]
impl Monoid for Statistics {
    fn words(&self) -> comptime_type!(usize) {
        7usize
    }

    fn identity(&self) -> Array<u32> {
        let mut state = Array::<u32>::new(7usize);
        state[0] = 1u32;
        state
    }

    fn combine(&self, a: &Array<u32>, b: &Array<u32>) -> Array<u32> {
        let (top, count) = (max(float(a, 2usize), float(b, 2usize)), float(a, 4usize) + float(b, 4usize));
        let (gap, share) = (float(b, 5usize) - float(a, 5usize), float(b, 4usize) / max(count, 1.0f32));
        let mut state = Array::<u32>::new(7usize);
        state[0] = a[0] * b[0];
        state[1] = a[1] * b[0] + b[1];
        state[2] = u32::reinterpret(top);
        state[3] = u32::reinterpret(
            float(a, 3usize) * (float(a, 2usize) - top).exp() + float(b, 3usize) * (float(b, 2usize) - top).exp(),
        );
        state[4] = u32::reinterpret(count);
        state[5] = u32::reinterpret(float(a, 5usize) + gap * share);
        state[6] = u32::reinterpret(float(a, 6usize) + float(b, 6usize) + gap * gap * float(a, 4usize) * share);
        state
    }
}

#[cube]
fn float(state: &Array<u32>, #[comptime] i: usize) -> f32 {
    f32::reinterpret(state[i])
}

/// The state of some numbers, worked out directly.
fn statistics(numbers: &[u32]) -> ([u32; 2], [f32; 5]) {
    let map =
        numbers.iter().fold([1u32, 0], |[a, b], &n| [a.wrapping_mul(n | 1), b.wrapping_mul(n | 1).wrapping_add(n)]);
    let (x, count) = (numbers.iter().map(|n| (n >> 24) as f32 / 64.0), numbers.len() as f32);
    let (top, mean) = (x.clone().fold(0.0, f32::max), x.clone().sum::<f32>() / count.max(1.0));
    (map, [top, x.clone().map(|x| (x - top).exp()).sum(), count, mean, x.map(|x| (x - mean).powi(2)).sum()])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Collective {
    Reduce,
    AllReduce,
    Scan,
}

#[derive(CubeType, CubeLaunch)]
struct Combine {
    x: Box<[u32]>,
    out: Box<[u32]>,
    #[cube(comptime)]
    what: Collective,
    #[cube(comptime)]
    group: ReductionGroup,
    #[cube(comptime)]
    in_plane: bool,
}

#[cube]
impl Kernel for Combine {
    fn run(&mut self) {
        let (monoid, unit) = (Statistics {}, UNIT_POS as usize);
        let group = comptime!(self.group);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(7 * scan_words(UNITS)));
        let mut states = Sequence::<Array<u32>>::new();
        let state = load::<Statistics>(&monoid, &self.x, unit, UNITS);
        if comptime!(self.what != Collective::Scan) {
            states.push(state);
        } else if comptime!(self.in_plane) {
            states.push(plane::scan::<Statistics>(&monoid, &state, group.stride, group.size).before);
        } else {
            states.push(scan::scan::<Statistics>(&monoid, &state, scratch.as_mut_slice(), group).before);
        }
        match comptime!((self.what, self.in_plane)) {
            (Collective::Reduce, true) => {
                plane::reduce::<Statistics>(&monoid, &mut states[0usize], group.stride, group.size)
            }
            (Collective::AllReduce, true) => {
                plane::all_reduce::<Statistics>(&monoid, &mut states[0usize], group.stride, group.size)
            }
            (Collective::Reduce, false) => reduce::reduce::<Statistics>(&monoid, &mut states, group),
            (Collective::AllReduce, false) => reduce::all_reduce::<Statistics>(&monoid, &mut states, group),
            (Collective::Scan, _) => {}
        }
        store::<Statistics>(&monoid, &states[0usize], &mut self.out, unit, UNITS);
    }
}

#[rstest]
#[case(Collective::Reduce, 1)]
#[case(Collective::Reduce, 2)]
#[case(Collective::AllReduce, 2)]
#[case(Collective::Scan, 1)]
#[case(Collective::Scan, 4)]
fn reductions_and_scans_keep_their_order(#[case] what: Collective, #[case] stride: usize) {
    let numbers = scattered(UNITS);
    let word = |i: usize| {
        let (map, floats) = statistics(&[numbers[i % UNITS]]);
        [&map[..], &floats.map(f32::to_bits)].concat()[i / UNITS]
    };
    let (x, plane) = (Vec::from_iter((0..7 * UNITS).map(word)), hidden_capabilities().plane);
    for (plane, in_plane) in
        [(None, false)].into_iter().chain(plane.into_iter().flat_map(|_| [(plane, false), (plane, true)]))
    {
        let span = plane.filter(|_| in_plane).map_or(UNITS / stride, |lanes| lanes as usize);
        let group = ReductionGroup { units: UNITS, stride, size: span / stride, plane };
        let out = run::<Combine>(&x, x.len(), |x, out| CombineLaunch { x, out, what, group, in_plane });
        for unit in (0..UNITS).filter(|unit| what != Collective::Reduce || unit % span < stride) {
            let first = unit / span * span + unit % stride;
            let end = if what == Collective::Scan { unit.max(first) } else { first - unit % stride + span };
            let (map, floats) = statistics(&Vec::from_iter(numbers[first..end].iter().copied().step_by(stride)));
            let got = |unit: usize| Vec::from_iter(out[unit..].iter().copied().step_by(UNITS));
            let close = floats
                .iter()
                .zip(&got(unit)[2..])
                .all(|(want, &got)| (f32::from_bits(got) - want).abs() <= 1e-4 * want + 1e-5);
            assert!(
                got(unit)[..2] == map && close,
                "unit {unit} of {group:?}: {:?}, not {map:?} {floats:?}",
                got(unit)
            );
            assert!(what != Collective::AllReduce || got(unit) == got(first), "unit {unit} of {group:?}");
        }
    }
}

/// Writes the rank of each of two digits a unit, and then their histogram.
#[derive(CubeType, CubeLaunch)]
struct Rank {
    x: Box<[u32]>,
    out: Box<[u32]>,
    #[cube(comptime)]
    ranking: Ranking,
}

#[cube]
impl Kernel for Rank {
    fn run(&mut self) {
        let (width, units) = (comptime!(plane::sub_plane_size(self.ranking.plane)), comptime!(self.ranking.units));
        let (ranking, histogram, unit) =
            (RadixRank::new(comptime!(self.ranking)), Histogram::new(DIGITS), UNIT_POS as usize);
        let mut scratch = Shared::<[u32]>::new_slice(comptime!(scan_words(UNITS)));
        let (first, second) = (unit / width * width + unit, unit / width * width + unit + width);
        histogram.clear(units);
        ranking.clear();
        histogram.add(self.x[first] as usize);
        histogram.add(self.x[second] as usize);
        let marks = (ranking.count(self.x[first]), ranking.count(self.x[second]));
        ranking.scan(&ranking.totals(), scratch.as_mut_slice());
        self.out[first] = ranking.rank(marks.0) as u32;
        self.out[second] = ranking.rank(marks.1) as u32;
        #[unroll]
        for i in 0..DIGITS / units {
            self.out[(2 + i) * units + unit] = histogram.get(i * units + unit);
        }
    }
}

#[test]
fn radix_ranks_are_stable_and_histograms_count() {
    let crate::Capabilities { plane, plane_barriers, .. } = hidden_capabilities();
    for (plane, ballots) in [(None, false), (plane, plane.is_some()), (plane.filter(|_| plane_barriers), false)] {
        let units = UNITS.min(8 * plane::sub_plane_size(plane));
        let ranking = Ranking { units, plane, ballots };
        for mask in [0, 0x83, 0xff] {
            let x = Vec::from_iter(scattered(2 * units).iter().map(|n| n & mask));
            let ranks = (0..x.len()).map(|i| (0..x.len()).filter(|&j| (x[j], j) < (x[i], i)).count() as u32);
            let counts = (0..DIGITS as u32).map(|digit| x.iter().filter(|&&n| n == digit).count() as u32);
            let out = run_in::<Rank>(units, &x, 2 * units + DIGITS, |x, out| RankLaunch { x, out, ranking });
            assert_eq!(out, Vec::from_iter(ranks.chain(counts)), "{ranking:?}");
        }
    }
}

/// Each tile writes the sum of the numbers of those before it. The counter follows the states.
#[derive(CubeType, CubeLaunch)]
struct Prefix {
    states: Box<[Atomic<u32>]>,
    out: Box<[u32]>,
    tiles: usize,
}

#[cube]
impl Kernel for Prefix {
    fn run(&mut self) {
        let mut scratch = Shared::<[u32]>::new_slice(1usize);
        let tile = look_back::next_tile(&self.states, self.tiles, scratch.as_mut_slice());
        look_back::publish(&self.states, tile, tile as u32, tile == 0);
        self.out[tile] = 0u32;
        // Only every eleventh looks back, so it must pass the aggregates of the others.
        if tile % 11 == 10 {
            let mut before = look_back::LookBack::new(tile, tile, 1usize, 1usize);
            before.advance(&self.states, &element(tile as u32, 0u32, 4usize), &ComptimeOption::new_None());
            self.out[tile] = before.sums[0];
        }
    }
}

#[test]
fn a_look_back_adds_aggregates_up_to_a_prefix() {
    let (tiles, states, out) = (100, words(&[0; 101], |_| {}), words(&[POISON; 100], |_| {}));
    // Where no cube may wait for another, each has a launch to itself.
    let cubes = if hidden_capabilities().look_back { tiles } else { 1 };
    for _ in 0..tiles / cubes {
        let mut launch = Launch::new(&out);
        let arguments = PrefixLaunch { states: launch.atomics(&states), out: launch.words_mut(&out), tiles };
        // SAFETY: the checked mode holds every access to its array.
        unsafe { launch.run::<Prefix>(Grid { cubes, units: 1 }, arguments) }.unwrap();
    }
    let expected = (0..100u32).map(|tile| if tile % 11 == 10 { (0..tile).sum() } else { 0 });
    assert_eq!(out.to_vec::<u32>().unwrap(), Vec::from_iter(expected));
}

/// Each unit of one cube sums its own states of the `tiles` before. It is supplied with 1,000 for one that is missing.
#[derive(CubeType, CubeLaunch)]
struct Fallback {
    states: Box<[Atomic<u32>]>,
    out: Box<[u32]>,
    tiles: usize,
    patience: ComptimeOption<usize>,
}

#[cube]
impl Kernel for Fallback {
    fn run(&mut self) {
        let (unit, own) = (UNIT_POS as usize, element(0u32, 0u32, 4usize));
        let mut before = look_back::LookBack::new(4 * self.tiles + unit, self.tiles, 1usize, 4usize);
        before.advance(&self.states, &own, &self.patience);
        let mut back = before.awaited();
        while back <= self.tiles {
            before.supply(back, &element(1000u32, 0u32, 4usize));
            before.advance(&self.states, &own, &self.patience);
            sync_cube();
            back = before.awaited();
        }
        self.out[unit] = before.sums[0];
    }
}

#[test]
fn a_look_back_is_supplied_with_what_it_cannot_wait_for() {
    let (one, prefix) = (look_back::AGGREGATE + 1, 2 * look_back::AGGREGATE + 50);
    let by_unit = [
        [prefix, one, one, one, one, one],
        [prefix, one, 0, one, 0, one],
        [0, one, one, one, one, 0],
        [0, 0, prefix, 0, one, one],
    ];
    let states = Vec::from_iter((0..28).map(|i| by_unit[i % 4].get(i / 4).copied().unwrap_or(0)));
    let (states, out) = (words(&states, |_| {}), words(&[POISON; 4], |_| {}));
    let mut launch = Launch::new(&out);
    let arguments = FallbackLaunch {
        states: launch.atomics(&states),
        out: launch.words_mut(&out),
        tiles: 6,
        patience: Some(2).into(),
    };
    // SAFETY: the checked mode holds every access to its array.
    unsafe { launch.run::<Fallback>(Grid { cubes: 1, units: 4 }, arguments) }.unwrap();
    assert_eq!(out.to_vec::<u32>().unwrap(), [55, 2053, 2004, 1052]);
}

/// One cube is the collector of an inbox, and stands in for its odd senders. A state that it must work out is 1,000 more.
#[derive(CubeType, CubeLaunch)]
struct Collect {
    inbox: Inbox,
    out: Box<[u32]>,
}

#[cube]
impl Kernel for Collect {
    fn run(&mut self) {
        let (unit, sum) = (UNIT_POS as usize, monoid::Sum {});
        let mut collected = self.inbox.open::<monoid::Sum>(&sum, 1usize, 0usize);
        if unit % 2 == 1 {
            self.inbox.send::<monoid::Sum>(&sum, 1usize, unit, &element(UNIT_POS - 1, 0u32, 4usize));
        }
        let mut missing = 0usize;
        while missing < self.inbox.senders {
            let state = element(1000 + missing as u32, 0u32, 4usize);
            missing = self.inbox.collect::<monoid::Sum>(&sum, 1usize, missing, &state, &mut collected);
            sync_cube();
        }
        self.out[unit] = collected.state[0];
    }
}

#[test]
fn a_collector_takes_what_is_sent_but_nothing_stale() {
    let stale = Vec::from_iter((0..2 * inbox_words(6, 1)).map(|i| if i / 6 % 2 == 0 { 77 } else { !77 }));
    let (slots, out) = (words(&stale, |_| {}), words(&[POISON; 6], |_| {}));
    let mut launch = Launch::new(&out);
    let inbox = InboxLaunch { words: launch.atomics(&slots), senders: 6, patience: 3 };
    let arguments = CollectLaunch { inbox, out: launch.words_mut(&out) };
    // SAFETY: the checked mode holds every access to its array.
    unsafe { launch.run::<Collect>(Grid { cubes: 1, units: 6 }, arguments) }.unwrap();
    assert_eq!(out.to_vec::<u32>().unwrap(), [1000, 0, 1002, 2, 1004, 4]);
}

#[derive(CubeType, CubeLaunch)]
struct CopyRows {
    x: RowReader,
    out: RowWriter,
    end: usize,
    #[cube(comptime)]
    width: usize,
}

#[cube]
impl Kernel for CopyRows {
    fn run(&mut self) {
        let width = comptime!(self.width);
        let (first, end) = (UNIT_POS as usize * width, self.end);
        let stripes = Stripes { row: CUBE_POS, first, end, items: 2usize, stride: comptime!(32 * width), width };
        stripes.store(&mut self.out, &stripes.load(&self.x));
    }
}

#[rstest]
#[case(DType::U8, 16, 1003)]
#[case(DType::F32, 4, 130)]
#[case(DType::F16, 1, 33)]
fn rows_move_by_vectors_up_to_their_end(#[case] dtype: DType, #[case] width: usize, #[case] end: usize) {
    let (size, lead) = (dtype.size(), words(&[0], |_| {}));
    let bytes = bytemuck::cast_slice(&scattered(512 * size)).to_vec();
    let [x, out] = [bytes.clone(), vec![0x7b; bytes.len()]]
        .map(|bytes| Tensor::from_bytes(lead.client(), bytes, dtype, [2, 1024]).unwrap());
    let mut launch = Launch::new(&lead);
    let rows = RowReaderLaunch {
        reader: launch.reader(&x, Access::Aligned, width),
        layout: x.layout.row_layout(),
        last_column: 1023,
    };
    let copy = RowWriterLaunch { writer: launch.writer(&out, width, true), layout: out.layout.row_layout() };
    // SAFETY: the checked mode holds every access to its array.
    unsafe { launch.run::<CopyRows>(Grid { cubes: 2, units: 32 }, CopyRowsLaunch { x: rows, out: copy, end, width }) }
        .unwrap();
    let expected = bytes.iter().enumerate().map(|(i, &byte)| if i / size % 1024 < end { byte } else { 0x7b });
    assert_eq!(out.to_bytes().unwrap(), Vec::from_iter(expected));
}
