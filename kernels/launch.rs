//! What a kernel is, and the device's side of the rules that hold for every launch.

use cubecl::prelude::*;

use super::io::*;

/// The arguments of a kernel, and its body.
#[cube]
pub trait Kernel: CubeType {
    /// What each unit does.
    fn run(&mut self);
}

/// Does nothing, in one cube. CubeCL takes it for a write of its buffer.
#[derive(CubeType, CubeLaunch)]
pub struct Claim {
    pub words: Box<[u32]>,
}

#[cube]
impl Kernel for Claim {
    fn run(&mut self) {
        if CUBE_POS > 0 {
            self.words[0] = 0u32;
        }
    }
}

/// Does nothing. CubeCL takes it for a read and a write of the buffer.
#[cube]
pub fn declare_update(binding: &mut Binding) {
    if CUBE_COUNT_X == 0 {
        #[comptime]
        match binding {
            Binding::Absent | Binding::Offsets | Binding::UnpaddedWords(_, _) | Binding::UnpaddedVec128s(_, _) => {}
            Binding::Vec128s(buffer) => buffer[0] = buffer[1],
            Binding::Pairs(buffer) => buffer[0] = buffer[1],
            Binding::Words(buffer) => buffer[0] = buffer[1],
            Binding::Halves(buffer) => buffer[0] = buffer[1],
            Binding::Bytes(buffer) => buffer[0] = buffer[1],
            Binding::Atomics(buffer) => buffer[0].store(buffer[1].load()),
            Binding::FloatVec128s(buffer) => buffer[0] = buffer[1],
            Binding::FloatWords(buffer) => buffer[0] = buffer[1],
        }
    }
}

/// An index into a buffer that ends at item `last`.
#[cube]
pub fn clamp_index(index: usize, last: usize) -> usize {
    min(index, last)
}

/// The checked mode's record of the arrays that a unit has indexed past their end.
#[derive(CubeType)]
pub struct Strays {
    /// A bit for each array, or for each kind of array.
    arrays: Array<u32>,
}

#[cube]
impl Strays {
    pub fn new() -> Strays {
        let mut arrays = Array::new(1usize);
        arrays[0] = 0u32;
        Strays { arrays }
    }

    /// `index`, or 0 if it is not below `len`, which sets bit `array`.
    pub fn check(&mut self, index: usize, len: usize, #[comptime] array: usize) -> usize {
        self.arrays[0] |= select(index < len, 0u32, comptime!(1u32 << array));
        select(index < len, index, 0usize)
    }

    pub fn report(&self, report: &mut [u32]) {
        if self.arrays[0] != 0 {
            report[0] = self.arrays[0];
        }
    }
}

/// Each unit writes whether it lies in a full plane of `size` consecutive units.
#[derive(CubeType, CubeLaunch)]
pub struct ProbePlanes {
    pub verdicts: Box<[u32]>,
    pub size: u32,
}

#[cube]
impl Kernel for ProbePlanes {
    fn run(&mut self) {
        let lane = UNIT_POS % self.size;
        let (units, first) = (plane_sum(1u32), plane_shuffle(UNIT_POS, 0u32));
        let holds = units == self.size && UNIT_POS_PLANE == lane && first == UNIT_POS - lane;
        self.verdicts[UNIT_POS as usize] = u32::cast_from(holds);
    }
}
