//! Launching a draw as its plan says.

use super::plan::{Plan, Route};
use super::{OP, Sample, Setting};
use crate::kernels::io::{Access, ReaderLaunch, RowReaderLaunch, VEC128_BYTES};
use crate::kernels::numeric::Rule;
use crate::kernels::sample::{long::*, *};
use crate::launch::{Grid, Launch};
use crate::ops::{elementwise::copy, reduce::reduce_with};
use crate::tensor::layout::halvings;
use crate::{DType, Result, Tensor};

/// The bindings of a draw beside those of its settings.
const DRAW_BINDINGS: usize = 5;

/// A valid call, with some dense rows.
pub(super) struct Call<'a> {
    pub logits: &'a Tensor,
    pub uniform: &'a Tensor,
    pub options: &'a Sample,
    pub tokens: &'a Tensor,
}

/// Rows that are read by the widest vectors that divide `padded`, the length of a row with what may be read after it.
fn logits(launch: &mut Launch, x: &Tensor, padded: usize, lead: &Tensor) -> LogitsLaunch {
    let width = halvings(VEC128_BYTES / x.dtype.size()).find(|&width| padded.is_multiple_of(width)).unwrap_or(1);
    let (x, columns) = (x.for_arithmetic(lead.capabilities()), x.shape()[1]);
    let aligned = x.offset().is_multiple_of(width) && (x.shape()[0] == 1 || x.strides()[0].is_multiple_of(width));
    let reader = launch.reader(&x, Access::of(1, aligned), width);
    let rows = RowReaderLaunch { reader, layout: x.layout.row_layout(), last_column: columns - 1 };
    LogitsLaunch { rows, columns, width, format: lead.capabilities().format(x.dtype) }
}

/// The four settings, in their order.
struct Settings {
    bits: [u32; 4],
    lists: [Option<Tensor>; 4],
    /// If the device cannot bind each list, they are rows of this.
    table: Option<Tensor>,
}

const TEMPERATURE: usize = 0;
const TOP_K: usize = 1;
const TOP_P: usize = 2;
const MIN_P: usize = 3;

impl Settings {
    fn new(Call { logits, options, .. }: &Call) -> Result<Self> {
        let float = |setting: &Setting<f32>| setting.value().map_or(0, f32::to_bits);
        let top_k = options.top_k.value().unwrap_or(0) as u32;
        let bits = [float(&options.temperature), top_k, float(&options.top_p), float(&options.min_p)];
        let (mut lists, mut table) = (options.lists().map(|(_, list)| list.cloned()), None);
        if DRAW_BINDINGS + lists.iter().flatten().count() > logits.capabilities().bindings() {
            let table = table.insert(logits.allocate(OP, DType::U32, &[4, logits.shape()[0]])?);
            for (row, list) in (0..).zip(&mut lists).filter_map(|(row, list)| Some((row, list.as_mut()?))) {
                let row = table.select(0, row)?;
                copy(&list.retyped(DType::U32).planned_as(logits), &row)?;
                *list = row;
            }
        }
        Ok(Self { bits, lists, table })
    }

    /// Some of them, for one launch.
    fn bind<const N: usize>(&self, launch: &mut Launch, which: [usize; N]) -> [SettingLaunch; N] {
        let table = self.table.as_ref().map(|table| launch.scalars(table));
        which.map(|which| {
            let per_row = self.lists[which].as_ref().map(|list| match &table {
                Some(table) => {
                    let reader = ReaderLaunch { binding: table.binding, access: table.access, size: table.size };
                    RowReaderLaunch { reader, layout: list.layout.row_layout(), last_column: list.len() - 1 }
                }
                None => list.row_reader(launch),
            });
            SettingLaunch { per_row: per_row.into(), bits: self.bits[which] }
        })
    }
}

impl Call<'_> {
    pub fn launch(&self, Plan { config, route }: Plan) -> Result<()> {
        let (x, settings) = (self.logits, &Settings::new(self)?);
        let (rows, len, mut launch) = (x.shape()[0], x.shape()[1], Launch::new(x));
        let grid = Grid { cubes: rows, units: config.units };
        let [temperature, top_k, top_p, min_p] = settings.bind(&mut launch, [TEMPERATURE, TOP_K, TOP_P, MIN_P]);
        let request = RequestLaunch {
            logits: logits(&mut launch, x, len, x),
            uniform: SettingLaunch { per_row: Some(self.uniform.row_reader(&mut launch)).into(), bits: 0 },
            temperature,
            top_k,
            top_p,
            min_p,
            tokens: self.tokens.row_writer(&mut launch),
            rows,
            config,
        };
        let groups = match route {
            Route::Short => None,
            Route::Groups { size } => {
                let (count, padded) = (len / size, (len / size).next_multiple_of(ITEMS));
                let peaks = x.allocate(OP, x.dtype, &[rows, padded])?.slice(1, ..count)?;
                let rule = Rule::Extreme { greatest: true, nan_wins: false };
                reduce_with(OP, &x.with(x.layout.split(1, count, size)), rule, &[2], &peaks)?;
                Some(GroupsLaunch { peaks: logits(&mut launch, &peaks, padded, x), bits: size.ilog2() as usize })
            }
            Route::Long { tiles: count, room } => {
                let tiles = || TilesLaunch { rows, per_row: count, count, room, config };
                let (summaries, lists) = self.collect(settings, &tiles)?;
                let (summaries, lists) = (launch.words(&summaries), launch.words(&lists));
                // SAFETY: a list is read as far as it has room, and a candidate's tile is below the count of units.
                return unsafe {
                    launch.run::<DrawLong>(grid, DrawLongLaunch { request, tiles: tiles(), summaries, lists })
                };
            }
        };
        // SAFETY: columns are clamped to their row, and `top_k` is less than the groups in a tile.
        unsafe { launch.run::<DrawShort>(grid, DrawShortLaunch { request, groups: groups.into() }) }
    }

    /// The summaries and the lists of long rows.
    fn collect(&self, settings: &Settings, tiles: &dyn Fn() -> TilesLaunch) -> Result<(Tensor, Tensor)> {
        let (x, TilesLaunch { rows, count, room, config, .. }) = (self.logits, tiles());
        let table = |words: usize| x.allocate(OP, DType::U32, &[rows, words.max(1)]);
        let histograms = table(count * config.units * (usize::from(config.top_k) + usize::from(config.top_p)))?;
        let (summaries, lists) = (table(TILE_PEAKS + count)?, table(1 + count + 2 * room)?);
        let [by_row, by_tile] = [rows, rows * count].map(|cubes| Grid { cubes, units: config.units });

        let mut launch = Launch::new(x);
        let [temperature] = settings.bind(&mut launch, [TEMPERATURE]);
        let arguments = TallyLaunch {
            logits: logits(&mut launch, x, x.shape()[1], x),
            temperature,
            tiles: tiles(),
            summaries: launch.words_mut(&summaries),
            histograms: launch.words_mut(&histograms),
        };
        // SAFETY: columns are clamped to their row, and bins to their count.
        unsafe { launch.run::<Tally>(by_tile, arguments) }?;

        let mut launch = Launch::new(x);
        let [temperature, top_k, top_p] = settings.bind(&mut launch, [TEMPERATURE, TOP_K, TOP_P]);
        let arguments = LocateLaunch {
            temperature,
            top_k,
            top_p,
            tiles: tiles(),
            summaries: launch.words_mut(&summaries),
            histograms: launch.words(&histograms),
            lists: launch.words_mut(&lists),
        };
        // SAFETY: tiles are clamped to their count, which is at most that of the units.
        unsafe { launch.run::<Locate>(by_row, arguments) }?;

        let mut launch = Launch::new(x);
        let [temperature, min_p] = settings.bind(&mut launch, [TEMPERATURE, MIN_P]);
        let arguments = CollectLaunch {
            logits: logits(&mut launch, x, x.shape()[1], x),
            temperature,
            min_p,
            tiles: tiles(),
            summaries: launch.words(&summaries),
            lists: launch.atomics(&lists),
        };
        // SAFETY: columns are clamped to their row, and a list is written as far as it has room.
        unsafe { launch.run::<Collect>(by_tile, arguments) }.map(|()| (summaries, lists))
    }
}
