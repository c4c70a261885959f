//! Launching a scan or a compaction as its plan says.

use super::plan::Plan;
use crate::error::Text;
use crate::expr::Input;
use crate::kernels::{collective::PrefixTreeLaunch, expr::ExpressionLaunch, io::Access, scan::*};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::ops::elementwise::fill;
use crate::tensor::layout::volume;
use crate::{DType, Result, Tensor};

/// A plan, and the terms that it scans.
pub(super) struct Scanning<'a> {
    pub op: Text,
    /// The operand whose capabilities count.
    pub lead: &'a Tensor,
    pub plan: &'a Plan,
    pub operand: &'a Input<'a>,
    pub terms: &'a dyn Fn() -> ExpressionLaunch,
}

impl Scanning<'_> {
    fn launch(&self) -> Launch<'_> {
        Launch::counting(self.lead, volume(&self.plan.problem.kept) * self.plan.problem.axis.extent)
    }

    fn grid(&self) -> Grid {
        Grid { cubes: self.plan.cubes(), units: self.plan.config.group.units }
    }

    fn tree(&self, launch: &mut Launch, words: &Tensor) -> PrefixTreeLaunch {
        let Plan { ref levels, config, looks_back, .. } = *self.plan;
        PrefixTreeLaunch {
            words: launch.atomics(words),
            nodes: levels.iter().sum(),
            leaves: levels[0],
            levels: levels.len(),
            group: config.group,
            looks_back,
            pitch: self.plan.pitch(),
        }
    }

    fn tiles(&self, launch: &mut Launch, tree: Option<&Tensor>) -> TilesLaunch {
        let Plan { ref problem, ref groups, config, access, .. } = *self.plan;
        let (x, [out_step, step]) = (self.operand, problem.axis.strides);
        TilesLaunch {
            operand: launch.operand(x.tensor.as_deref(), x.dtype().size(), access, config.width),
            terms: (self.terms)(),
            rows: offset_calculator(groups, problem.offsets),
            groups: volume(groups),
            len: problem.axis.extent,
            out_step,
            step,
            inner: if config.across { problem.kept[0].strides[TERMS] } else { step },
            sets: self.plan.sets(),
            count: self.plan.cubes(),
            tree: tree.map(|words| self.tree(launch, words)).into(),
            config,
        }
    }

    /// The trees' words as the last launch needs them, unless a row is one tile.
    fn prepare(&self) -> Result<Option<Tensor>> {
        let Plan { ref levels, config, looks_back, .. } = *self.plan;
        if levels.is_empty() {
            return Ok(None);
        }
        let words = self.lead.allocate(self.op, DType::U32, &[self.plan.scratch_words()])?;
        if looks_back {
            return fill(self.lead, 0, &words).map(|()| Some(words));
        }
        let mut launch = self.launch();
        let tiles = self.tiles(&mut launch, Some(&words));
        // SAFETY: only the vectors that a row has are read, and each tile has a leaf.
        unsafe { launch.run::<TileTotals>(self.grid(), TileTotalsLaunch { tiles }) }?;
        let (sets, mut children) = (self.plan.sets(), 0);
        for below in &levels[..levels.len() - 1] {
            let (mut launch, count, start) = (self.launch(), below / config.group.size, children + below);
            let arguments =
                NodeTotalsLaunch { tree: self.tree(&mut launch, &words), sets, count, start, children, config };
            // SAFETY: those nodes and all their children exist.
            unsafe { launch.run::<NodeTotals>(Grid { cubes: sets * count, ..self.grid() }, arguments) }?;
            children = start;
        }
        Ok(Some(words))
    }

    /// `start` has the bits of an exclusive scan's first value.
    pub fn scan(&self, out: &Tensor, start: Option<u64>) -> Result<()> {
        let (tree, mut launch, config) = (self.prepare()?, self.launch(), self.plan.config);
        let arguments = ScanLaunch {
            tiles: self.tiles(&mut launch, tree.as_ref()),
            out: launch.writer(out, config.width, config.ragged),
            format: self.lead.capabilities().format(out.dtype),
            start,
        };
        // SAFETY: only the vectors that a row has are read and written. A tile waits only for tiles with lower numbers,
        // which are handed out as cubes start.
        unsafe { launch.run::<Scan>(self.grid(), arguments) }
    }

    /// Without `values` it writes positions. Each word after them is `filler`.
    pub fn compact(&self, values: Option<&Tensor>, filler: u32, out: &Tensor, count: &Tensor) -> Result<()> {
        let (tree, mut launch, width) = (self.prepare()?, self.launch(), self.plan.config.width);
        let list = |x: &Tensor| {
            let (origin, step) = (x.layout.offset, if x.len() > 1 { x.strides()[0] } else { 0 });
            let access = if step == 1 && origin.is_multiple_of(width) { Access::Aligned } else { Access::Strided };
            ListLaunch { reader: launch.reader(x, access, width), origin, step }
        };
        let arguments = CompactLaunch {
            values: values.map(list).into(),
            tiles: self.tiles(&mut launch, tree.as_ref()),
            out: launch.writer(out, width, true),
            filler,
            count: launch.writer(count, 1, true),
            count_at: count.layout.offset,
        };
        // SAFETY: as for a scan. The ranges that it writes are clamped to the list.
        unsafe { launch.run::<Compact>(self.grid(), arguments) }
    }
}
