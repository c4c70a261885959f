//! The plan of a radix sort: its tiles, its tables, and where the keys lie between passes.

use super::plan::{Plan, Problem, Source, Step};
use crate::kernels::collective::{DIGITS, Ranking, grid::look_back::AGGREGATE, sub_plane_size};
use crate::kernels::numeric::{Reducer, Rule};
use crate::kernels::sort::{COUNTED_TILES, Config, Offsets, entry};
use crate::{DType, ops::scan::plan as scan};

/// Tiles in a segment, at most, so that no unit loops longer than a software driver allows.
const MAX_TILES: usize = 256;

#[derive(Debug)]
pub(crate) struct Radix {
    pub config: Config,
    /// Keys that one cube counts.
    pub segment: usize,
    /// Words in the table of counts or of a look-back, and in that of the counts' running sums. One segment needs none.
    pub tables: Option<[usize; 2]>,
    /// A payload of a word or less travels as the value. A wider one is picked by position at the end.
    pub moves_payload: bool,
    /// It has a second launch that reads the input, so that an odd number of passes can be skipped.
    pub has_spare: bool,
    pub keys: DoubleBuffer,
    pub values: DoubleBuffer,
}

/// Where elements lie after the even passes, and after the odd ones. The last pass writes the results.
pub(crate) type DoubleBuffer = [Option<Place>; 2];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Input,
    Output,
    /// With elements of so many bytes.
    Scratch(usize),
}

impl Radix {
    pub fn plan(problem: Problem) -> Plan {
        let Problem { rows, len, capabilities, tuning, .. } = problem;
        let mut config = tile(problem);
        let (passes, tiles) = (config.passes(), len.div_ceil(config.tile()));
        let moved = problem.payload.filter(|payload| payload.size <= 4);
        let keys = double_buffer(problem, passes, problem.keys, problem.writes_keys);
        let values = problem.value_size.map_or([None; 2], |size| {
            let source = moved.unwrap_or(Source { size: 4, is_scratch: false });
            double_buffer(problem, passes, source, size == source.size)
        });
        let size = |place: &Option<Place>| if let Some(Place::Scratch(size)) = place { *size } else { 0 };
        let buffers = rows * len * keys.iter().chain(&values).map(size).sum::<usize>();

        // A segment's counts and their sums take half a word a key at most.
        let fewest = (4 * DIGITS).div_ceil(config.tile());
        // There are many, since a count on the device may leave most of them empty.
        let tiles_each = (rows * tiles).div_ceil(2 * tuning.parallelism).clamp(fewest, MAX_TILES);
        let (segment, segments) = (tiles_each * config.tile(), tiles.div_ceil(tiles_each));
        // The last tile's count includes its padding.
        let counts_fit = len + config.tile() < AGGREGATE as usize && rows * tiles < COUNTED_TILES;
        // The states of a small device's tiles can pass the limit: two copies of keys and values, and a word a key.
        let table_bytes = (1 + (rows + rows * tiles) * passes).saturating_mul(4 * DIGITS);
        let value = problem.payload.map(|payload| payload.size).or(problem.value_size.map(|_| 4)).unwrap_or(0);
        let copies = problem.payload.iter().chain([&problem.keys]).filter(|source| source.is_scratch);
        let allowed = 2 * (problem.keys.size + value) + 4 - copies.map(|source| source.size).sum::<usize>();
        let spare = allowed.saturating_mul(rows * len).saturating_sub(buffers).min(capabilities.max_buffer as usize);
        let is_long = rows * len >= 1024 * tuning.parallelism;
        // With one pass a look-back saves no reading, only the scan's launches, and its table is the larger.
        let suits_bounded = table_bytes <= spare && (passes > 1 || !is_long);
        let tables;
        (config.offsets, tables) = match tiles {
            1 => (Offsets::Alone, None),
            _ if counts_fit && (capabilities.look_back || suits_bounded) => {
                (Offsets::LookBack, Some([entry(rows + rows * tiles, config), 0]))
            }
            _ => {
                (Offsets::Scanned, Some([segments, if segments > 1 { segments } else { 0 }].map(|n| rows * n * DIGITS)))
            }
        };
        // Asking costs each pass some latency, which few keys repay only if they are wide.
        config.skips = config.offsets == Offsets::LookBack && passes > if is_long { 2 } else { 4 };

        let scan =
            (config.offsets == Offsets::Scanned && segments > 1).then(|| spine(problem, segments).scratch_words());
        let scratch_bytes = buffers + 4 * tables.iter().flatten().chain(&scan).sum::<usize>();
        // An idle launch is worth it to many keys, unless they are `f32`s, which share an even number of digits if any.
        let in_place = problem.keys.is_scratch || moved.is_some_and(|payload| payload.is_scratch);
        let has_spare = config.skips && !in_place && problem.key.dtype != DType::F32 && is_long;
        let radix = Self { config, segment, tables, moves_payload: moved.is_some(), has_spare, keys, values };
        Plan { step: Step::Radix(radix), scratch_bytes }
    }
}

/// The scan of the counts of each row's `segments`.
fn spine(Problem { rows, capabilities, tuning, .. }: Problem, segments: usize) -> scan::Plan {
    let reducer = Reducer { rule: Rule::Sum, dtype: DType::U32 };
    scan::Plan::new(scan::Problem::dense([rows, segments, DIGITS], reducer), capabilities, tuning)
}

fn tile(Problem { key, rows, len, value_size, capabilities, tuning, .. }: Problem) -> Config {
    let plane = capabilities.plane;
    // Each sub-plane has a table of digits, so a small shared memory has fewer of them.
    let sub_planes = if capabilities.shared_bytes >= 32 << 10 { 8 } else { 4 };
    let units = (sub_planes * sub_plane_size(plane)).min(capabilities.units());
    // Meeting in shared memory takes a fifth of the instructions of ballots, but a barrier more.
    let ranking = Ranking { units, plane, ballots: plane.is_some() && !capabilities.plane_barriers };
    // Large tiles write long runs of each digit. Small ones keep the device busy when there are few keys.
    let items = match rows * len / tuning.parallelism {
        // A row of two tiles must have more keys than its table has counts.
        _ if !tuning.unrolls => (DIGITS / units).max(4),
        ..320 => 8,
        // More small tiles run at once, which gains more than long runs do. Of wide keys only one does anyway.
        _ if tuning.short_of_shared && key.stored == 1 => 12,
        320..2048 => 16,
        // A unit has the registers for no more.
        _ if key.stored > 1 => 24,
        2048..8192 => 24,
        _ => 28,
    };
    let has_values = value_size.is_some();
    let mut config = Config { key, offsets: Offsets::Alone, ranking, items, has_values, skips: false };
    while 4 * config.shared_words() > capabilities.shared_bytes {
        config.items -= 1;
    }
    config
}

/// Takes the elements' output, and their input if that is scratch memory, where it can.
fn double_buffer(problem: Problem, passes: usize, input: Source, has_output: bool) -> DoubleBuffer {
    let (Problem { rows, len, capabilities, .. }, mut places) = (problem, [None, None]);
    let stores_singly = input.size >= 4 || capabilities.narrow;
    if stores_singly {
        places[1] = input.is_scratch.then_some(Place::Input);
        if has_output && problem.keep == len {
            places[(passes - 1) % 2] = Some(Place::Output);
        }
    }
    // Without narrow stores a word for each is quicker, if a buffer can hold that.
    let widens = !stores_singly && (4 * rows * len) as u64 <= capabilities.max_buffer / 16 * 16;
    for place in places.iter_mut().take(passes - 1) {
        place.get_or_insert(Place::Scratch(if widens { 4 } else { input.size }));
    }
    places
}
