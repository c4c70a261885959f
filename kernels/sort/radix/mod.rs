//! A radix sort, a byte of the ordered key at a time, batched over rows.
//!
//! [`downsweep::Downsweep`] ranks a tile's keys, and then needs to know where each digit's keys go in the row. It has
//! that from counts made beforehand, or by looking back at the tiles before it (Onesweep).

pub mod downsweep;
pub mod schedule;
pub mod upsweep;

use cubecl::{prelude::*, std::FastDivmod};

use super::results::Length;
use crate::kernels::{collective::*, numeric::*};

/// How a tile learns where its digits go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offsets {
    /// It is the whole row.
    Alone,
    /// A scan has added up the counts of the row's segments.
    Scanned,
    /// It waits for the tiles before it.
    LookBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub key: Key,
    pub offsets: Offsets,
    pub ranking: Ranking,
    /// Keys that a unit holds.
    pub items: usize,
    pub has_values: bool,
    /// Passes may be [skipped](schedule). It needs a look-back.
    pub skips: bool,
}

impl Config {
    pub const fn tile(&self) -> usize {
        self.ranking.units * self.items
    }

    pub fn passes(&self) -> usize {
        self.key.digits()
    }

    fn tile_words(&self) -> usize {
        self.tile() * self.key.stored
    }

    /// Words of shared memory that a pass takes.
    pub fn shared_words(&self) -> usize {
        self.tile_words() + self.ranking.shared_words() + DIGITS + 12 + super::results::LENGTH_WORDS
    }
}

/// Rows in segments, each a few whole tiles that one cube takes in turn.
#[derive(CubeType, CubeLaunch)]
pub struct Segments {
    pub rows: usize,
    pub length: Length,
    pub per_row: FastDivmod<usize>,
    pub count: usize,
    /// Keys in a segment.
    pub size: usize,
}

/// Where an entry starts in the table of a look-back, which has a word for each pass and digit.
///
/// The counters that hand out tiles come first. Each row then has an entry with its totals, and after those each tile one
/// with its states.
#[cube]
pub fn entry(number: usize, #[comptime] config: Config) -> usize {
    (1 + number * comptime!(config.passes())) * DIGITS
}

#[cube]
fn digit(element: &Array<u32>, pass: usize, #[comptime] key: Key) -> u32 {
    let ordered = to_ordered(element, key);
    let mut word = ordered[0];
    #[unroll]
    for i in 1..comptime!(key.words()) {
        word = select(pass >= 4 * i, ordered[i], word);
    }
    (word >> (pass as u32 % 4 * 8)) & 255
}
