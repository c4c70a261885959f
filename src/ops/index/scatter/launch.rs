//! Launching a scatter: sorting its indices, combining long runs, and writing.

use std::borrow::Cow;

use super::plan::{Items, Plan, Problem};
use crate::error::Text;
use crate::expr::Input;
use crate::kernels::index::{self as kernels, *};
use crate::kernels::{io::WriterLaunch, numeric::Rule};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::ops::elementwise::copy;
use crate::ops::index::{gather::Gather, search::search};
use crate::ops::sort::sorted;
use crate::tensor::layout::{Axis, Layout, volume};
use crate::{DType, Result, Side, Sort, Tensor};

/// A valid scatter of some updates, into an output that is not empty.
pub(super) struct Call<'a> {
    pub op: Text,
    /// The operand whose capabilities count.
    pub lead: &'a Tensor,
    /// Absent if the output is that.
    pub x: Option<&'a Tensor>,
    /// In the shape of the updates.
    pub indices: &'a Tensor,
    pub updates: &'a Tensor,
    pub out: &'a Tensor,
    pub axis: usize,
    pub rule: Option<Rule>,
}

/// The updates' positions in the order of their places, those places, and the states of their blocks.
struct Sorted {
    positions: Tensor,
    places: Tensor,
    blocks: Tensor,
}

impl Call<'_> {
    /// A tensor as the kernels see it.
    fn bound<'x>(&self, x: &'x Tensor) -> Cow<'x, Tensor> {
        if self.rule.is_some() { x.for_arithmetic(self.lead.capabilities()) } else { Cow::Borrowed(x) }
    }

    /// The axes that are not scattered, in the output's memory order.
    fn others(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.out.layout.order().into_iter().filter(|&other| other != self.axis)
    }

    fn problem(&self) -> Problem {
        let (shape, extent) = (self.updates.shape(), self.out.shape()[self.axis]);
        let views = [self.out, self.x.unwrap_or(self.out), self.updates, self.indices].map(|x| &x.layout);
        // An axis of one element may have any stride.
        let stride = |view: &Layout, axis: usize| if view.shape[axis] > 1 { view.strides[axis] } else { 0 };
        let along = |axis: usize| Axis { extent: shape[axis], strides: views.map(|view| stride(view, axis)) };
        let is_inside = |other: &usize| extent == 1 || stride(views[OUT], *other) < stride(views[OUT], self.axis);
        let long = || self.others().filter(|&other| shape[other] > 1);
        let dtype = if self.rule.is_some() { self.bound(self.out).dtype } else { self.out.dtype.unsigned() };
        let format = self.lead.capabilities().format(dtype);
        Problem {
            others: long().map(along).collect(),
            inside: long().take_while(is_inside).count(),
            axis: along(self.axis),
            offsets: views.map(|view| view.offset),
            extent,
            rewrites: self.x.is_some() && self.others().all(|other| shape[other] == self.out.shape()[other]),
            config: Config { rule: self.rule, format, vectors: 1, width: 1 },
        }
    }

    /// Sorts each distinct list of indices. A place out of range is all ones.
    fn sort(&self, problem: &Problem, plan: &Plan) -> Result<Sorted> {
        let (op, view) = (self.op, &self.indices.layout);
        let lists = self.others().rev().filter(|&other| view.shape[other] > 1 && view.strides[other] > 0);
        let indices = self.indices.with(view.select(lists.chain([self.axis])));
        let named = self.lead.allocate(op, DType::U32, indices.shape())?;
        Gather::positions(self.lead, &indices, problem.extent).write(u32::MAX.into(), &named)?;
        let options = Sort { bits: Some([0, problem.extent.ilog2() + 1]), ..Sort::ascending() };
        let (places, positions) = sorted(op, &named, options)?;
        let words = plan.levels.iter().sum::<usize>() * plan.config.words() * plan.columns();
        Ok(Sorted { positions, places, blocks: self.lead.allocate(op, DType::U32, &[words])? })
    }

    /// The updates, for a kernel with so many `items` along the scattered axis, and its grid.
    fn updates(&self, launch: &mut Launch, problem: &Problem, plan: &Plan, items: usize) -> (UpdatesLaunch, Grid) {
        let (axes, [out, x, updates, list], width) = (plan.grid(items), problem.offsets, plan.config.width);
        let list = if plan.items.are_sorted() { 0 } else { list };
        let arguments = UpdatesLaunch {
            reader: launch.reader(&self.bound(self.updates), plan.access(problem, UPDATES, width), width),
            strides: strides(problem, plan, UPDATES),
            len: problem.axis.extent,
            grid: offset_calculator(&axes, [out, x, updates, list, 0, 0, 0]),
            units: volume(&axes),
            inner: plan.inner().extent / width,
            apart: plan.apart(),
            config: plan.config,
        };
        (arguments, Grid::covering(volume(&axes), self.lead.capabilities().units()))
    }

    fn combine_blocks(&self, problem: &Problem, plan: &Plan, sorted: &Sorted) -> Result<()> {
        let (mut span, mut level, mut below) = (BLOCK, 0, 0);
        for &blocks in &plan.levels {
            let mut launch = Launch::new(self.lead);
            let (updates, grid) = self.updates(&mut launch, problem, plan, blocks);
            let (runs, places) = (sorted.runs(&mut launch, plan, true), launch.words(&sorted.places));
            let arguments =
                CombineBlocksLaunch { updates, runs, places, extent: problem.extent as u32, span, level, below };
            // SAFETY: each block lies within its list and has room for its states, and positions are clamped.
            unsafe { launch.run::<CombineBlocks>(grid, arguments) }?;
            (span, level, below) = (span * BLOCK, level + blocks, level);
        }
        Ok(())
    }

    /// Where the run of each place starts, and where the last ends.
    fn starts(&self, sorted: &Sorted, extent: usize) -> Result<Tensor> {
        let starts = self.lead.allocate(self.op, DType::U32, &[extent + 1])?;
        let places = Input { tensor: None, view: starts.layout.clone() };
        search(self.op, &sorted.places, &places, Side::Left, &starts).map(|()| starts)
    }

    fn unsorted(&self, launch: &mut Launch, problem: &Problem) -> UnsortedLaunch {
        let (step, dtype) = (problem.axis.strides[LIST], self.indices.dtype);
        UnsortedLaunch { reader: launch.scalars(self.indices), step, dtype }
    }

    fn original(&self, launch: &mut Launch, problem: &Problem, plan: &Plan, x: &Tensor) -> OriginalLaunch {
        let width = plan.config.width;
        let reader = launch.reader(&self.bound(x), plan.access(problem, X, width), width);
        OriginalLaunch { reader, strides: strides(problem, plan, X) }
    }

    /// For a kernel that writes the `whole` output, or else updates what that holds of `x`.
    fn out(&self, launch: &mut Launch, whole: bool, width: usize) -> Result<WriterLaunch> {
        if whole {
            return Ok(launch.writer(&self.bound(self.out), width, false));
        }
        self.x.map_or(Ok(()), |x| copy(x, self.out))?;
        Ok(launch.updater(&self.bound(self.out), width))
    }

    pub fn run(&self) -> Result<()> {
        let problem = &self.problem();
        match &Plan::new(problem, self.lead.capabilities(), self.lead.tuning()) {
            plan @ &Plan { items: Items::Rows(capacity), .. } => self.by_rows(problem, plan, capacity),
            plan => self.by_items(problem, plan),
        }
    }

    fn by_rows(&self, problem: &Problem, plan: &Plan, capacity: usize) -> Result<()> {
        let mut launch = Launch::new(self.lead);
        let x = self.x.filter(|_| problem.rewrites);
        let arguments = ScatterRowsLaunch {
            updates: self.updates(&mut launch, problem, plan, 1).0,
            indices: self.unsorted(&mut launch, problem),
            x: x.map(|x| self.original(&mut launch, problem, plan, x)).into(),
            out: self.out(&mut launch, problem.rewrites, 1)?,
            strides: strides(problem, plan, OUT),
            extent: problem.extent as u32,
            capacity,
        };
        // SAFETY: a place is compared with the extent, which shared memory holds, and positions are clamped to the row.
        unsafe { launch.run::<ScatterRows>(Grid { cubes: plan.columns(), units: ROW_UNITS }, arguments) }
    }

    fn by_items(&self, problem: &Problem, plan: &Plan) -> Result<()> {
        let mut launch = Launch::new(self.lead);
        let (width, mut count) = (plan.config.width, problem.axis.extent);
        let items = if plan.items == Items::Updates {
            ItemsArgs::Updates(self.unsorted(&mut launch, problem))
        } else {
            let sorted = self.sort(problem, plan)?;
            self.combine_blocks(problem, plan, &sorted)?;
            let runs = sorted.runs(&mut launch, plan, false);
            match self.x.filter(|_| plan.items == Items::Places) {
                None => ItemsArgs::Entries(runs, launch.words(&sorted.places)),
                Some(x) => {
                    count = problem.extent;
                    let x = self.original(&mut launch, problem, plan, x);
                    let starts = launch.words(&self.starts(&sorted, problem.extent)?);
                    ItemsArgs::Places(runs, x, starts)
                }
            }
        };
        let out = self.out(&mut launch, plan.items == Items::Places, width)?;
        let (updates, grid) = self.updates(&mut launch, problem, plan, count);
        let (strides, extent) = (strides(problem, plan, OUT), problem.extent as u32);
        // SAFETY: a place is compared with the extent before it is used, and positions and runs are clamped to the list.
        unsafe { launch.run::<kernels::Scatter>(grid, ScatterLaunch { updates, items, out, strides, extent }) }
    }
}

impl Sorted {
    /// `writes` says that the kernel writes blocks.
    fn runs(&self, launch: &mut Launch, plan: &Plan, writes: bool) -> RunsLaunch {
        RunsLaunch {
            positions: launch.words(&self.positions),
            blocks: if writes { launch.words_mut(&self.blocks) } else { launch.words(&self.blocks) },
            columns: plan.columns(),
            levels: plan.levels.len(),
        }
    }
}

fn strides(problem: &Problem, plan: &Plan, view: usize) -> StridesLaunch {
    StridesLaunch { axis: problem.axis.strides[view], inner: plan.inner().strides[view] }
}
