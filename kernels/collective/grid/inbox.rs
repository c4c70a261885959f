//! Bringing a state from each of a few cubes to the first of them, within one launch.
//!
//! The first cube, the *collector*, clears its inbox as it starts, so the memory may hold anything before. It waits only
//! so long for a state, and then works that one out itself. So no schedule of the cubes can hang it, and a state that
//! arrived before the clearing changes nothing but the time.

use cubecl::prelude::*;

use crate::kernels::collective::{Monoid, MonoidExpand};
use crate::kernels::io::*;

/// An inbox for each collector, with a slot for each of its units.
#[derive(CubeType, CubeLaunch)]
pub struct Inbox {
    /// Each word of a state is also stored inverted. A pair that agrees is right in whichever order the stores arrive.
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
    fn place<M: Monoid>(&self, monoid: &M, inbox: usize, sender: usize, #[comptime] word: usize) -> usize {
        let words = monoid.words();
        (inbox * comptime!(2 * words) + word) * self.senders + sender
    }

    /// Every cube calls it first, with its number as a `sender`. The collector's is 0.
    pub fn open<M: Monoid>(&self, monoid: &M, inbox: usize, sender: usize) -> Collected {
        let mut is_missing = Array::<bool>::new(1usize);
        is_missing[0] = sender == 0 && (UNIT_POS as usize) < self.senders;
        let words = monoid.words();
        if is_missing[0] {
            #[unroll]
            for word in 0..comptime!(2 * words) {
                self.words[self.place::<M>(monoid, inbox, UNIT_POS as usize, word)].store(0u32);
            }
        }
        Collected { state: monoid.identity(), is_missing, first_missing: Shared::<[Atomic<u32>]>::new_slice(1usize) }
    }

    /// One unit of a cube that is not the collector calls it.
    pub fn send<M: Monoid>(&self, monoid: &M, inbox: usize, sender: usize, state: &Array<u32>) {
        #[unroll]
        for i in 0..monoid.words() {
            self.words[self.place::<M>(monoid, inbox, sender, comptime!(2 * i))].store(state[i]);
            self.words[self.place::<M>(monoid, inbox, sender, comptime!(2 * i + 1))].store(!state[i]);
        }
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
            let mut agreeing = u32::MAX.runtime();
            #[unroll]
            for i in 0..monoid.words() {
                collected.state[i] = self.words[self.place::<M>(monoid, inbox, unit, comptime!(2 * i))].load();
                agreeing &=
                    collected.state[i] ^ self.words[self.place::<M>(monoid, inbox, unit, comptime!(2 * i + 1))].load();
            }
            collected.is_missing[0] = agreeing != u32::MAX;
            polls -= 1;
        }
        if collected.is_missing[0] {
            collected.first_missing[0].fetch_min(UNIT_POS);
        }
        workgroup_uniform_load_atomic(&collected.first_missing[0]) as usize
    }
}
