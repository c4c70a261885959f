//! Drawing from a row of several tiles, at most one for each unit of a cube. It is read twice.
//!
//! | Kernel | A cube for each | Does |
//! |---|---|---|
//! | [`Tally`] | *span* of tiles | Finds its peak, and a histogram of its logits |
//! | [`Locate`] | row | Adds those up, and finds a *window* of bins in which the cuts must lie |
//! | [`Collect`] | tile | Lists its tokens in the window as *candidates*, and weighs the others |
//! | [`DrawLong`] | row | Cuts the candidates, chooses a tile by its mass, and draws from it |

mod candidates;
mod window;

use cubecl::prelude::*;

pub use self::{candidates::*, window::*};
use super::logits::Config;

/// The words of a row's *summary*: its bins, its peak, the `top` and `scale` of its weights, the logits that start its
/// window and that end it, a *common* logit in that, whether `top_k` cuts it, and its probes. A *pair* for each span follows: its peak, and the mass of its
/// first bin beside that.
const BINS: usize = 0;
const PEAK: usize = 2;
const WEIGHTS: usize = 3;
const WINDOW: usize = 5;
const COMMON: usize = 7;
const BY_COUNT: usize = 8;
const PROBED: usize = 9;
pub const SUMMARY_WORDS: usize = PROBED + PROBES as usize;

/// Logits that place the bins, one for each unit.
const PROBES: u32 = 256;

/// Tiles that share a histogram, and the cost of placing its bins.
pub const SPAN: usize = 2;

/// Rows of `count` tiles, and where each has its words in the tables.
#[derive(CubeType, CubeLaunch)]
pub struct Tiles {
    pub rows: usize,
    pub count: usize,
    /// Candidates that a row has room for. With more, all its tokens are candidates.
    pub room: usize,
    #[cube(comptime)]
    pub config: Config,
}

#[cube]
impl Tiles {
    fn spans(&self) -> usize {
        self.count.div_ceil(SPAN)
    }

    fn summary(&self, row: usize) -> usize {
        row * (SUMMARY_WORDS + 2 * self.spans())
    }

    fn pair(&self, row: usize, span: usize) -> usize {
        self.summary(row) + SUMMARY_WORDS + 2 * min(span, self.spans() - 1)
    }

    /// This unit's bin of a span's histogram.
    fn bin(&self, row: usize, span: usize) -> usize {
        (row * self.spans() + min(span, self.spans() - 1)) * comptime!(self.config.units) + UNIT_POS as usize
    }

    /// A row's list starts with the number of its candidates.
    fn list(&self, row: usize) -> usize {
        row * (1 + 3 * self.count + 2 * self.room)
    }

    /// A tile's mass before the window, its whole mass, and its count before the window.
    fn sums(&self, row: usize, tile: usize) -> usize {
        self.list(row) + 1 + 3 * min(tile, self.count - 1)
    }

    /// A key, and then its tile above its count. Each tile has the place of its own number, for the common logit.
    fn candidate(&self, row: usize, place: usize) -> usize {
        self.list(row) + 1 + 3 * self.count + 2 * place
    }
}
