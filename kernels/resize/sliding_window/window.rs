//! Moving a window down the input's lines, in each way of [`Loading`] them.

use cubecl::prelude::*;

use super::{Config, Loading, Strips, items::Items};
use crate::kernels::{io::*, numeric::*, resize::Source};

/// Packs the elements that the items have picked.
#[cube]
fn pack(x: &Source, loaded: &Array<u32>, line: &mut Array<u32>, #[comptime] config: Config) {
    let size = comptime!(x.format.dtype.size());
    if comptime!(x.width > 1 || size >= 4) {
        copy_words(loaded, line, comptime!(words(config.items, size)));
    } else {
        #[unroll]
        for j in 0..config.items {
            insert(line, j, &extract(loaded, j, 4usize), size);
        }
    }
}

/// The input lines that an output line mixes.
#[derive(CubeType)]
pub struct Window {
    /// Each is filtered along itself already.
    pub lines: Array<Real>,
    /// The input line after those, in an array so that a loop can change it.
    next: Array<usize>,
    /// The loads of the latest line.
    loaded: Array<u32>,
}

#[cube]
impl Window {
    /// An empty one, before input line `start`.
    pub fn new(items: &Items, x: &Source, strips: &Strips, start: usize, #[comptime] config: Config) -> Window {
        let mut loaded = Array::<u32>::new(comptime!(config.line_words(x.width, x.format.dtype.size())));
        if comptime!(config.loading == Loading::Ahead) {
            items.load(x, start * strips.stride, &mut loaded, config);
        }
        let mut next = Array::<usize>::new(1usize);
        next[0] = start;
        Window { lines: Array::<Real>::new(comptime!(config.taps[1] * config.items)), next, loaded }
    }

    /// Takes in the line that is loaded. Elements that are only picked go to `picked`.
    fn take(&mut self, items: &Items, x: &Source, picked: &mut Array<u32>, #[comptime] config: Config) {
        if config.picks {
            pack(x, &self.loaded, picked, config);
        } else {
            items.advance(x, &self.loaded, &mut self.lines, config);
        }
        self.next[0] += 1;
    }

    /// Takes all its lines anew, from input line `start`. All their loads go out before any is used.
    fn refill(&mut self, items: &Items, x: &Source, strips: &Strips, start: usize, #[comptime] config: Config) {
        let mut lines = Sequence::<Array<u32>>::new();
        #[unroll]
        for tap in 0..comptime!(config.taps[1]) {
            let mut loaded = Array::<u32>::new(comptime!(config.line_words(x.width, x.format.dtype.size())));
            items.load(x, (start + tap) * strips.stride, &mut loaded, config);
            lines.push(loaded);
        }
        #[unroll]
        for tap in 0..comptime!(config.taps[1]) {
            items.advance(x, &lines[tap], &mut self.lines, config);
        }
    }

    /// Moves on until input line `start` is its first.
    pub fn move_to(
        &mut self,
        items: &Items,
        x: &Source,
        strips: &Strips,
        start: usize,
        picked: &mut Array<u32>,
        #[comptime] config: Config,
    ) {
        let end = start + comptime!(config.taps[1]);
        match config.loading {
            Loading::Together => self.refill(items, x, strips, start, config),
            Loading::InTurn => {
                self.next[0] = max(self.next[0], start);
                while self.next[0] < end {
                    items.load(x, self.next[0] * strips.stride, &mut self.loaded, config);
                    self.take(items, x, picked, config);
                }
            }
            Loading::Ahead => {
                while self.next[0] < end {
                    self.take(items, x, picked, config);
                    items.load(x, min(self.next[0], strips.inputs - 1) * strips.stride, &mut self.loaded, config);
                }
            }
        }
    }
}
