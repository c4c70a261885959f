//! Launching a draw as its plan says.

use super::plan::{Plan, Route};
use super::{OP, Sample, Setting};
use crate::kernels::io::{Access, ReaderLaunch, RowReaderLaunch, VEC128_BYTES};
use crate::kernels::sample::{long::*, *};
use crate::launch::{Grid, Launch};
use crate::ops::elementwise::copy;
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

/// Dense rows, read by the widest vectors that they fill.
fn logits(launch: &mut Launch, x: &Tensor) -> LogitsLaunch {
    let (capabilities, columns) = (x.capabilities(), x.shape()[1]);
    let width = halvings(VEC128_BYTES / x.dtype.size()).find(|&width| columns.is_multiple_of(width)).unwrap_or(1);
    let x = x.for_arithmetic(capabilities);
    let aligned = x.layout.offset.is_multiple_of(width) && (x.shape()[0] == 1 || x.strides()[0].is_multiple_of(width));
    let reader = launch.reader(&x, Access::of(1, aligned), width);
    let rows = RowReaderLaunch { reader, layout: x.layout.row_layout(), last_column: columns - 1 };
    LogitsLaunch { rows, columns, width, format: capabilities.format(x.dtype) }
}

/// The four settings, in their order.
struct Settings {
    bits: [u32; 4],
    lists: [Option<Tensor>; 4],
    /// If the device cannot bind each list, they are copied to the rows of this.
    table: Option<Tensor>,
}

impl Settings {
    fn new(Call { logits, options, .. }: &Call) -> Result<Self> {
        let float = |setting: &Setting<f32>| setting.value().map_or(0, f32::to_bits);
        let top_k = options.top_k.value().unwrap_or(0) as u32;
        let bits = [float(&options.temperature), top_k, float(&options.top_p), float(&options.min_p)];
        let (lists, mut table) = (options.lists().map(|(_, list)| list.cloned()), None);
        if DRAW_BINDINGS + lists.iter().flatten().count() > logits.capabilities().bindings() {
            let table = table.insert(logits.allocate(OP, DType::U32, &[4, logits.shape()[0]])?);
            for (row, list) in (0..).zip(&lists).filter_map(|(row, list)| Some((row, list.as_ref()?))) {
                copy(&list.retyped(DType::U32).planned_as(logits), &table.select(0, row)?)?;
            }
        }
        Ok(Self { bits, lists, table })
    }

    /// The first `N`, for one launch.
    fn bind<const N: usize>(&self, launch: &mut Launch) -> [SettingLaunch; N] {
        let table = self.table.as_ref().map(|table| (launch.scalars(table), &table.layout));
        std::array::from_fn(|which| {
            let per_row = self.lists[which].as_ref().map(|list| match &table {
                Some((table, layout)) => {
                    let reader = ReaderLaunch { binding: table.binding, access: table.access, size: table.size };
                    RowReaderLaunch {
                        reader,
                        layout: layout.narrow(0, which, 1).row_layout(),
                        last_column: list.len() - 1,
                    }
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
        let (rows, mut launch) = (x.shape()[0], Launch::new(x));
        let grid = Grid { cubes: rows, units: config.units };
        let [temperature, top_k, top_p, min_p] = settings.bind(&mut launch);
        let request = RequestLaunch {
            logits: logits(&mut launch, x),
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
                let peaks = logits(&mut launch, &self.group_peaks(size, config)?);
                Some(GroupsLaunch { peaks, bits: size.ilog2() as usize })
            }
            Route::Long { tiles: count, room } => {
                let tiles = || TilesLaunch { rows, count, room, config };
                let (summaries, lists) = self.collect(settings, &tiles)?;
                let (summaries, lists) = (launch.words(&summaries), launch.words(&lists));
                // SAFETY: a list is read as far as it has room, and a candidate's tile is below the count of units.
                return unsafe {
                    launch.run::<DrawLong>(grid, DrawLongLaunch { request, tiles: tiles(), summaries, lists })
                };
            }
        };
        // SAFETY: columns are clamped to their row, and `top_k` is at most the groups in a tile.
        unsafe { launch.run::<DrawShort>(grid, DrawShortLaunch { request, groups: groups.into() }) }
    }

    fn group_peaks(&self, size: usize, config: Config) -> Result<Tensor> {
        let (x, mut launch) = (self.logits, Launch::new(self.logits));
        let (rows, tiles) = (x.shape()[0], x.shape()[1].div_ceil(config.tile()));
        let table = x.allocate(OP, DType::F32, &[rows, tiles * config.tile() / size])?;
        let (logits, peaks) = (logits(&mut launch, x), launch.words_mut(&table));
        let grid = Grid { cubes: rows * tiles, units: config.units };
        // SAFETY: columns are clamped to their row, and the table has all the groups of each tile.
        unsafe { launch.run::<GroupPeaks>(grid, GroupPeaksLaunch { logits, peaks, rows, tiles, size, config }) }
            .map(|()| table)
    }

    /// The summaries and the lists of long rows.
    fn collect(&self, settings: &Settings, tiles: &dyn Fn() -> TilesLaunch) -> Result<(Tensor, Tensor)> {
        let (x, TilesLaunch { rows, count, room, config, .. }) = (self.logits, tiles());
        let table = |words: usize| x.allocate(OP, DType::U32, &[rows, words.max(1)]);
        let spans = count.div_ceil(SPAN);
        let histograms = table(spans * config.units * usize::from(config.limits()))?;
        let (summaries, lists) = (table(SUMMARY_WORDS + 2 * spans)?, table(1 + 3 * count + 2 * room)?);
        let [by_row, by_span, by_tile] =
            [rows, rows * spans, rows * count].map(|cubes| Grid { cubes, units: config.units });

        let mut launch = Launch::new(x);
        let [temperature] = settings.bind(&mut launch);
        let arguments = TallyLaunch {
            per_row: spans,
            logits: logits(&mut launch, x),
            temperature,
            tiles: tiles(),
            summaries: launch.words_mut(&summaries),
            histograms: launch.words_mut(&histograms),
        };
        // SAFETY: columns are clamped to their row, and bins to their count.
        unsafe { launch.run::<Tally>(by_span, arguments) }?;

        let mut launch = Launch::new(x);
        let [temperature, top_k, top_p, min_p] = settings.bind(&mut launch);
        let arguments = LocateLaunch {
            temperature,
            top_k,
            top_p,
            min_p,
            tiles: tiles(),
            summaries: launch.words_mut(&summaries),
            histograms: launch.words(&histograms),
            lists: launch.words_mut(&lists),
        };
        // SAFETY: tiles are clamped to their count, which is at most that of the units.
        unsafe { launch.run::<Locate>(by_row, arguments) }?;

        let mut launch = Launch::new(x);
        let arguments = CollectLaunch {
            per_row: count,
            logits: logits(&mut launch, x),
            tiles: tiles(),
            summaries: launch.words(&summaries),
            lists: launch.atomics(&lists),
        };
        // SAFETY: columns are clamped to their row, and a list is written as far as it has room.
        unsafe { launch.run::<Collect>(by_tile, arguments) }.map(|()| (summaries, lists))
    }
}
