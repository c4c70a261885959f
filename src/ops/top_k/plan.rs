//! Which kernels select the first `k` of some rows. [`Plan::new`] shows the whole choice.
//!
//! Cut a row into groups, and order those by their best key and then by position. The row's first `k` all lie in the
//! first `k` groups, since each of those has a key that beats every key of a later one. So one read of a long row
//! leaves two short selections, whatever its values are.

use crate::kernels::collective::DIGITS;
use crate::kernels::numeric::Key;
use crate::kernels::top_k::{GROUP, PART_WORDS, SLOTS_PER_WINNER, radix_select, threshold, tournament_words};
use crate::ops::sort::plan::{self as sort, Problem, SHORT_ROW, Source};
use crate::ops::sort::sample::Sample;
use crate::{Algorithm, DType};

/// The largest `k` and the longest row for the kernels of a small `k`. Past these a network is quicker, but for a few
/// rows, which take twice both.
const MAX_SMALL_K: usize = 32;
const MAX_SMALL_ROW: usize = 1024;
/// Smaller groups leave too many candidates to pay for finding them.
const MIN_GROUP: usize = 4;

#[derive(Debug)]
pub(super) struct Plan {
    pub step: Step,
    /// The selection among the candidates that the step has written, so many to a row. Absent if it writes the results.
    pub then: Option<(usize, Box<Plan>)>,
    pub scratch_bytes: usize,
}

#[derive(Debug)]
pub(super) enum Step {
    Sort(sort::Plan),
    Tournament {
        row_slots: usize,
        slots: usize,
        units: usize,
    },
    /// The first `k` of each of a row's `parts`.
    Threshold {
        config: threshold::Config,
        parts: usize,
    },
    /// The first `k` of each of a row's `parts`, in the order of their positions.
    RadixSelect {
        config: radix_select::Config,
        parts: usize,
    },
    /// The first `k` of each row, in the order of their positions, by a launch for each digit.
    GridSelect {
        config: radix_select::Config,
        parts: usize,
    },
    /// The keys of the groups of `size` that `choose` finds. Unless it leaves them by position, `reorder` does that.
    Groups {
        size: usize,
        choose: Box<Plan>,
        reorder: Option<(Key, sort::Plan)>,
    },
}

impl From<sort::Plan> for Plan {
    fn from(plan: sort::Plan) -> Self {
        Self { scratch_bytes: plan.scratch_bytes, step: Step::Sort(plan), then: None }
    }
}

impl Plan {
    pub fn new(problem: Problem) -> Self {
        let Problem { rows, len, keep: k, capabilities, tuning, .. } = problem;
        if let Some(step) = small_k(problem) {
            return Self { step, then: None, scratch_bytes: 0 };
        }
        if let Some(plan) = Self::by_thresholds(problem).or_else(|| Self::sampled(problem)) {
            return plan;
        }
        // Groups of about the square root leave the two selections equally long.
        let group = (2 * len / k).isqrt().next_power_of_two().max(2) / 2;
        let group = if group * group * 2 < len / k { 2 * group } else { group };
        let selects = len > MAX_SMALL_ROW && 2 * k <= len && can_select(problem);
        // While the device is far from full, launches cost more than keys. Groups then pay only in place of a long
        // sort.
        let full = rows * len > tuning.parallelism * if selects { 4096 } else { 512 };
        let long = || len > SHORT_ROW || !sort::Plan::bitonic(problem).is_in_one_cube(len);
        let short_halves = (len / group).max((k + 1) * group) <= SHORT_ROW || 16 * k <= SHORT_ROW;
        if group >= MIN_GROUP
            && (full || (!selects && short_halves && long()))
            && capabilities.computes(problem.key.dtype)
        {
            Self::groups(problem, group)
        } else if selects {
            Self::radix_select(problem, k > 1)
        } else if can_select_across(problem) {
            Self::chain(problem, grid_select(problem), grid_scratch(problem), k, |rest| sort::Plan::new(rest).into())
        } else {
            sort::Plan::new(problem).into()
        }
    }

    /// A small `k` of a few long rows, from the winners of their parts.
    fn by_thresholds(problem: Problem) -> Option<Self> {
        let Problem { key, rows, len, keep: k, algorithm, capabilities, tuning, .. } = problem;
        let config = threshold::Config { key, units: 128, items: 32, groups: 128 };
        let parts = len.div_ceil(config.groups * config.items);
        let fits = key.words() == 1 && tuning.unrolls && capabilities.shared_bytes > 16 << 10;
        let applies = algorithm == Algorithm::Auto && k <= 2 * MAX_SMALL_K && len > 2 * MAX_SMALL_ROW;
        let step = Step::Threshold { config, parts };
        (fits && applies && rows * parts <= tuning.parallelism / 2).then(|| match parts {
            1 => Self { step, then: None, scratch_bytes: 0 },
            _ => Self::chain(problem, step, 0, parts * k, Self::new),
        })
    }

    /// A sample sort of the rows, or of the parts of a few long ones and then of the winners of those.
    fn sampled(problem: Problem) -> Option<Self> {
        let Problem { rows, len, keep: k, tuning, .. } = problem;
        // Parts save more than a second launch costs from about this length on.
        let wanted = if len > 100_000 { len.div_ceil(4 * SHORT_ROW) } else { 1 };
        let parts = wanted.min(tuning.parallelism / 8 / rows).min(len / 32 / k).max(1);
        let plan = sort::Plan::from(Sample::plan(problem, parts)?);
        Some(if parts == 1 { plan.into() } else { Self::chain(problem, Step::Sort(plan), 0, parts * k, Self::new) })
    }

    /// A step that leaves `len` candidates in each row, and the `rest` for those.
    fn chain(
        problem: Problem,
        step: Step,
        scratch_bytes: usize,
        len: usize,
        rest: impl FnOnce(Problem) -> Self,
    ) -> Self {
        let payload = problem.value_size.map(|_| Source { size: 4, is_scratch: true });
        let rest = rest(Problem { len, keys: Source { is_scratch: false, ..problem.keys }, payload, ..problem });
        let candidates = problem.rows * len * (problem.keys.size + payload.map_or(0, |payload| payload.size));
        Self { step, scratch_bytes: scratch_bytes + candidates + rest.scratch_bytes, then: Some((len, Box::new(rest))) }
    }

    fn groups(problem: Problem, size: usize) -> Self {
        let (Problem { rows, len, keep: k, .. }, best) = (problem, problem.positions_of(problem.len / size));
        let mut scratch_bytes = rows * (best.len * problem.keys.size + 4 * k);
        // The candidates must keep their order, for ties to fall as in the whole row.
        let (choose, reorder) = if can_select(best) && (best.len > MAX_SMALL_ROW || rows <= problem.tuning.parallelism)
        {
            (Self::radix_select(best, false), None)
        } else if can_select_across(best) {
            (Self { step: grid_select(best), then: None, scratch_bytes: grid_scratch(best) }, None)
        } else {
            let key =
                Key { width: best.len.next_power_of_two().ilog2().next_multiple_of(4), ..Key::new(DType::U32, false) };
            let keys = Source { size: 4, is_scratch: true };
            let plan = sort::Plan::new(Problem { key, len: k, keys, writes_keys: true, value_size: None, ..best });
            scratch_bytes += 4 * rows * k + plan.scratch_bytes;
            (Self::new(best), Some((key, plan)))
        };
        scratch_bytes += choose.scratch_bytes;
        let step = Step::Groups { size, choose: Box::new(choose), reorder };
        Self::chain(problem, step, scratch_bytes, k * size + len % size, Self::new)
    }

    /// Leaves the first `k` in the order of their positions, unless they are to be `sorted`.
    fn radix_select(problem: Problem, sorted: bool) -> Self {
        let (max_units, max_items) = largest_selection(problem);
        let parts = problem.len.div_ceil(max_units * max_items);
        let slots = problem.len.div_ceil(parts).next_power_of_two();
        // The work between the passes is the same for every unit, so few units with many keys each are quickest.
        let units = (slots / max_items).clamp(DIGITS, max_units);
        let (key, items, plane) = (problem.key, (slots / units).max(4), problem.capabilities.plane);
        let step = Step::RadixSelect { config: radix_select::Config { key, units, items, plane }, parts };
        match parts {
            1 if !sorted => Self { step, then: None, scratch_bytes: 0 },
            1 => Self::chain(problem, step, 0, problem.keep, |rest| sort::Plan::new(rest).into()),
            _ => Self::chain(problem, step, 0, parts * problem.keep, |rest| Self::radix_select(rest, sorted)),
        }
    }
}

/// The most units in a cube of a radix selection, and keys in a unit.
fn largest_selection(Problem { capabilities, tuning, .. }: Problem) -> (usize, usize) {
    match (tuning.unrolls, tuning.short_of_shared) {
        (false, _) => (capabilities.units(), 8),
        // NVIDIA's Vulkan takes several times as long over the largest cube as over two of half its keys.
        (true, short) => (1 << capabilities.max_units.min(512).ilog2(), if short { 16 } else { 32 }),
    }
}

/// Whether a radix selection can serve. A part must shrink to half at least, or a long row would never end.
fn can_select(problem: Problem) -> bool {
    let (units, items) = largest_selection(problem);
    let fits = problem.keep <= radix_select::MAX_WINNERS.min(units * items / 4);
    fits && problem.key.words() == 1 && problem.algorithm != Algorithm::Bitonic
}

/// Whether a selection across cubes serves, and ends sooner than a sort.
fn can_select_across(Problem { key, rows, len, keep: k, algorithm, tuning, .. }: Problem) -> bool {
    let pays = 4 * k <= len && len > 4 * SHORT_ROW && rows * len >= 1024 * tuning.parallelism;
    pays && key.words() == 1 && algorithm != Algorithm::Bitonic
}

fn grid_parts(Problem { rows, len, tuning, .. }: Problem) -> usize {
    // A part is at least a round of loads, and no more of them than a software driver allows.
    (tuning.parallelism / 2 / rows).min(len / SHORT_ROW).max(len.div_ceil(1 << 22))
}

fn grid_select(problem: Problem) -> Step {
    let config = radix_select::Config { key: problem.key, units: DIGITS, items: 8, plane: problem.capabilities.plane };
    Step::GridSelect { config, parts: grid_parts(problem) }
}

fn grid_scratch(problem: Problem) -> usize {
    4 * problem.rows * (4 * DIGITS + grid_parts(problem) * PART_WORDS)
}

/// The kernel for a small `k` of short rows.
fn small_k(Problem { key, rows, len, keep: k, algorithm, capabilities, tuning, .. }: Problem) -> Option<Step> {
    let (row_slots, units) = (len.next_power_of_two().max(4 * GROUP), capabilities.units());
    let few = rows.saturating_mul(row_slots) <= 64 * tuning.parallelism;
    let scale = if few && tuning.unrolls { 2 } else { 1 };
    let small =
        k < len && k <= (scale * MAX_SMALL_K).min(row_slots / SLOTS_PER_WINNER) && row_slots <= scale * MAX_SMALL_ROW;
    if !small || key.words() > 1 || algorithm != Algorithm::Auto {
        return None;
    }
    // A tournament takes fewer instructions, but its rounds are serial and each reads all the row's groups. Only other
    // rows in shared memory hide that wait, and a few rows end soonest with few keys a unit.
    if if tuning.short_of_shared || few { k * row_slots > 256 } else { row_slots > 256 && k * row_slots > 4096 } {
        // The longest of a few rows share a kernel.
        let row_slots = if row_slots == MAX_SMALL_ROW { scale * row_slots } else { row_slots };
        let items = (row_slots / (2 * k.next_power_of_two())).min(if few { (row_slots / 128).max(4) } else { GROUP });
        return Some(Step::Threshold {
            config: threshold::Config { key, units: 128, items, groups: row_slots / items },
            parts: 1,
        });
    }
    let roomy = 4 * tournament_words(16 * units) <= capabilities.shared_bytes;
    let items = if tuning.unrolls { 8 << usize::from(roomy) } else { 4 };
    Some(Step::Tournament { row_slots, slots: items * units, units })
}
