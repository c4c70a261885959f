//! Launching a scan as its plan says.

use super::plan::Plan;
use crate::expr::Input;
use crate::kernels::{collective::PrefixTreeLaunch, scan::*};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::ops::{elementwise::fill, terms::Terms};
use crate::tensor::layout::volume;
use crate::{DType, Result, Tensor};

/// A plan, and the terms that it scans.
pub(super) struct Scanning<'a, 'b> {
    pub plan: &'a Plan,
    pub operand: &'a Input<'a>,
    pub terms: &'a Terms<'b>,
}

impl Scanning<'_, '_> {
    fn launch(&self) -> Launch<'_> {
        Launch::counting(self.terms.lead(), volume(&self.plan.problem.kept) * self.plan.problem.axis.extent)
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
            terms: self.terms.compile(std::slice::from_ref(x)),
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
        let words = self.terms.lead().allocate(self.terms.op(), DType::U32, &[self.plan.scratch_words()])?;
        if looks_back {
            return fill(self.terms.lead(), 0, &words).map(|()| Some(words));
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
            format: self.terms.lead().capabilities().format(out.dtype),
            start,
        };
        // SAFETY: only the vectors that a row has are read and written. A tile waits only for tiles with lower numbers,
        // which are handed out as cubes start.
        unsafe { launch.run::<Scan>(self.grid(), arguments) }
    }
}
