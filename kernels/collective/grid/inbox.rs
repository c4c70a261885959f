//! Bringing a state from each of a few cubes to the first of them, within one launch.
//!
//! The first cube, the *collector*, clears its inbox as it starts, so the memory may hold anything before. It waits only
//! so long for a state, and then works that one out itself. So no schedule of the cubes can hang it, and a state that
//! arrived before the clearing changes nothing but the time.

use cubecl::prelude::*;

use super::slot::Slot;
use crate::kernels::collective::{Monoid, MonoidExpand};
use crate::kernels::io::*;

/// An inbox for each collector, with a slot for each of its units.
#[derive(CubeType, CubeLaunch)]
pub struct Inbox {
    pub words: Box<[Atomic<u32>]>,
    /// The slots in use: the collector's own, and one for each other cube.
    pub senders: usize,
    /// Polls of a slot before the collector gives up on it.
    pub patience: usize,
}

/// Words in an inbox, for states of `state_words`.
pub const fn inbox_words(senders: usize, state_words: usize) -> usize {
    2 * state_words * senders
}

/// The states that a collector has, one in each unit.
#[derive(CubeType)]
pub struct Collected {
    pub state: Array<u32>,
    is_missing: Array<bool>,
    first_missing: Shared<[Atomic<u32>]>,
}

#[cube]
impl Inbox {
    fn slot<M: Monoid>(&self, monoid: &M, inbox: usize, sender: usize) -> Slot {
        let len = monoid.words();
        Slot { start: inbox * comptime!(2 * len) * self.senders + sender, stride: self.senders, len, is_awaited: true }
    }

    /// Every cube calls it first, with its number as a `sender`. The collector's is 0.
    pub fn open<M: Monoid>(&self, monoid: &M, inbox: usize, sender: usize) -> Collected {
        let mut is_missing = Array::<bool>::new(1usize);
        is_missing[0] = sender == 0 && (UNIT_POS as usize) < self.senders;
        if is_missing[0] {
            self.slot::<M>(monoid, inbox, UNIT_POS as usize).clear(&self.words);
        }
        Collected { state: monoid.identity(), is_missing, first_missing: Shared::<[Atomic<u32>]>::new_slice(1usize) }
    }

    /// One unit of a cube that is not the collector calls it.
    pub fn send<M: Monoid>(&self, monoid: &M, inbox: usize, sender: usize, state: &Array<u32>) {
        self.slot::<M>(monoid, inbox, sender).write(&self.words, state);
    }

    /// Takes the `state` that the collector has worked out for a `sender`, and those that arrive. It gives the first sender
    /// that is still missing, or `senders`. The whole collector calls it, and it has barriers.
    pub fn collect<M: Monoid>(
        &self,
        monoid: &M,
        inbox: usize,
        sender: usize,
        state: &Array<u32>,
        collected: &mut Collected,
    ) -> usize {
        let unit = UNIT_POS as usize;
        if unit == sender {
            copy_words(state, &mut collected.state, monoid.words());
            collected.is_missing[0] = false;
            collected.first_missing[0].store(self.senders as u32);
        }
        sync_cube();
        let mut polls = select(sender == 0, self.patience, min(self.patience, 1usize));
        while collected.is_missing[0] && polls > 0 {
            collected.is_missing[0] = !self.slot::<M>(monoid, inbox, unit).poll(&self.words, &mut collected.state);
            polls -= 1;
        }
        if collected.is_missing[0] {
            collected.first_missing[0].fetch_min(UNIT_POS);
        }
        workgroup_uniform_load_atomic(&collected.first_missing[0]) as usize
    }
}
