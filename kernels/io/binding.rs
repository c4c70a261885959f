//! A buffer as a kernel sees it, and reading elements of any type from it.

use cubecl::prelude::*;
use half::f16;

use super::vector::{copy_words, narrow, realign, unwrapping, word_of};

/// Sixteen bytes: the widest access.
pub type Vec128 = Vector<u32, Const<4>>;

type Pair = Vector<u32, Const<2>>;
pub type Floats = Vector<f32, Const<4>>;
pub type HalfFloats = Vector<f16, Const<4>>;

/// Bytes in a [`Vec128`].
pub const VEC128_BYTES: usize = 16;

/// The words that `count` elements of `size` bytes fill.
pub const fn words(count: usize, size: usize) -> usize {
    (count * size).div_ceil(4)
}

/// A buffer, bound as the type that a plan accesses it by.
#[derive(CubeType)]
#[allow(dead_code, reason = "only its expansion is built")]
pub enum Binding {
    Absent,
    /// No buffer: each word reads as its own offset.
    Offsets,
    Vec128s(Box<[Vec128]>),
    /// Also keeps a 64-bit store whole: driver 580 converts an `f64` whose low word alone is stored, instead of cutting
    /// it.
    Pairs(Box<[Pair]>),
    Words(Box<[u32]>),
    Halves(Box<[u16]>),
    Bytes(Box<[u8]>),
    /// For narrow stores on a device that has only words.
    Atomics(Box<[Atomic<u32>]>),
    /// An `f16` buffer that reads and writes as `f32` `Vec128`s or words, for a device that cannot reach an `f16`'s
    /// bits.
    FloatVec128s(Box<[HalfFloats]>),
    FloatWords(Box<[f16]>),
    /// A buffer that ends within a word: its whole words or `Vec128`s, and its bytes, whose indices the door clamps.
    UnpaddedWords(Box<[u32]>, Box<[u8]>),
    UnpaddedVec128s(Box<[Vec128]>, Box<[u8]>),
}

/// The first `count` bytes of the word at `index`.
#[cube]
fn word_of_bytes(bytes: &[u8], index: usize, #[comptime] count: usize) -> u32 {
    let mut word = 0u32;
    #[unroll]
    for i in 0..count {
        word |= u32::cast_from(bytes[4 * index + i]) << comptime!(8 * i as u32);
    }
    word
}

/// The variant of a [`Binding`], with the number of its buffer among the launch's.
///
/// That is all that arguments carry, since the door passes the buffers themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bound {
    Absent,
    Offsets,
    Buffer(Item, usize),
    /// Its whole words or `Vec128`s, and in the next buffer its bytes.
    Unpadded(Item, usize),
}

/// The type that a kernel sees a buffer as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Item {
    Vec128,
    Pair,
    Word,
    Half,
    Byte,
    Atomic,
    FloatVec128,
    FloatWord,
}

impl Item {
    /// Bytes in memory.
    pub const fn size(self) -> usize {
        match self {
            Self::Vec128 => VEC128_BYTES,
            Self::Pair | Self::FloatVec128 => 8,
            Self::Word | Self::Atomic => 4,
            Self::Half | Self::FloatWord => 2,
            Self::Byte => 1,
        }
    }

    /// The binding of a kernel's next buffer, or of the one that it already has `inplace`.
    pub fn bind(self, inplace: Option<usize>, builder: &mut KernelBuilder) -> BindingExpand {
        let buffer = &BufferCompilationArg { inplace };
        match self {
            Self::Vec128 => BindingExpand::Vec128s(<Box<[Vec128]>>::expand(buffer, builder)),
            Self::Pair => BindingExpand::Pairs(<Box<[Pair]>>::expand(buffer, builder)),
            Self::Word => BindingExpand::Words(<Box<[u32]>>::expand(buffer, builder)),
            Self::Half => BindingExpand::Halves(<Box<[u16]>>::expand(buffer, builder)),
            Self::Byte => BindingExpand::Bytes(<Box<[u8]>>::expand(buffer, builder)),
            Self::Atomic => BindingExpand::Atomics(<Box<[Atomic<u32>]>>::expand(buffer, builder)),
            Self::FloatVec128 => BindingExpand::FloatVec128s(<Box<[HalfFloats]>>::expand(buffer, builder)),
            Self::FloatWord => BindingExpand::FloatWords(<Box<[f16]>>::expand(buffer, builder)),
        }
    }
}

impl LaunchArg for Binding {
    type RuntimeArg = Bound;
    type CompilationArg = Bound;

    fn register(bound: Bound, _: &mut KernelLauncher) -> Bound {
        bound
    }

    fn expand(bound: &Bound, builder: &mut KernelBuilder) -> BindingExpand {
        match *bound {
            Bound::Absent => BindingExpand::Absent,
            Bound::Offsets => BindingExpand::Offsets,
            Bound::Buffer(item, number) => item.bind(Some(number), builder),
            Bound::Unpadded(item, number) => {
                let [whole, bytes] = [number, number + 1].map(|number| BufferCompilationArg { inplace: Some(number) });
                let bytes = <Box<[u8]>>::expand(&bytes, builder);
                match item {
                    Item::Vec128 => BindingExpand::UnpaddedVec128s(<Box<[Vec128]>>::expand(&whole, builder), bytes),
                    _ => BindingExpand::UnpaddedWords(<Box<[u32]>>::expand(&whole, builder), bytes),
                }
            }
        }
    }
}

/// Stops the expansion of a kernel whose plan bound a buffer as the wrong type.
#[cube]
pub fn misplanned() {
    push_validation_error(comptime!("a buffer is not bound as its access needs".to_string()));
}

#[cube]
impl Binding {
    /// The word at `index`.
    pub fn word(&self, index: usize) -> u32 {
        let odd = index & 1 != 0;
        #[comptime]
        match self {
            Binding::Offsets => index as u32,
            Binding::Words(buffer) => buffer[index],
            Binding::Atomics(buffer) => buffer[index].load(),
            Binding::FloatWords(buffer) => u32::reinterpret(f32::cast_from(buffer[index])),
            Binding::Halves(buffer) => u32::cast_from(buffer[2 * index]) | u32::cast_from(buffer[2 * index + 1]) << 16,
            Binding::Bytes(buffer) => word_of_bytes(buffer, index, 4usize),
            Binding::UnpaddedWords(buffer, bytes) => {
                // A unit loads the last bytes once, however many words it reads.
                let whole = buffer.len();
                select(index < whole, buffer[min(index, whole - 1)], word_of_bytes(bytes, whole, 3usize))
            }
            Binding::Pairs(buffer) => {
                let pair = buffer[index >> 1];
                select(odd, pair.extract(1usize), pair.extract(0usize))
            }
            _ => {
                let vec128 = self.vec128(index >> 2);
                let low = select(odd, vec128.extract(1usize), vec128.extract(0usize));
                let high = select(odd, vec128.extract(3usize), vec128.extract(2usize));
                select(index & 2 != 0, high, low)
            }
        }
    }

    /// As [`word`](Self::word), where the buffer may be known to hold the `whole` of it.
    fn vector_word(&self, index: usize, #[comptime] whole: bool) -> u32 {
        #[comptime]
        match self {
            Binding::UnpaddedWords(buffer, _bytes) => {
                if whole {
                    buffer[index]
                } else {
                    self.word(index)
                }
            }
            _ => self.word(index),
        }
    }

    /// The `Vec128` at `index`.
    pub fn vec128(&self, index: usize) -> Vec128 {
        let mut vec128 = Vec128::zeroed();
        #[comptime]
        match self {
            Binding::Vec128s(buffer) => vec128 = buffer[index],
            Binding::FloatVec128s(buffer) => vec128 = Vec128::reinterpret(Floats::cast_from(buffer[index])),
            Binding::UnpaddedVec128s(buffer, bytes) => {
                vec128 = buffer[min(index, buffer.len() - 1)];
                if index >= buffer.len() {
                    #[unroll]
                    for i in 0..4usize {
                        vec128.insert(i, word_of_bytes(bytes, 4 * buffer.len() + i, 4usize));
                    }
                }
            }
            Binding::Absent => misplanned(),
            _ =>
            {
                #[unroll]
                for i in 0..4usize {
                    vec128.insert(i, self.word(4 * index + i));
                }
            }
        }
        vec128
    }

    /// The element at `index`, with zeros above it.
    pub fn read(&self, index: usize, #[comptime] size: usize) -> Array<u32> {
        let mut element = Array::new(comptime!(words(1, size)));
        #[comptime]
        match self {
            Binding::Halves(buffer) => element[0] = u32::cast_from(buffer[index]),
            Binding::Bytes(buffer) => element[0] = u32::cast_from(buffer[index]),
            Binding::Pairs(buffer) => {
                if size == 8 {
                    let pair = buffer[index];
                    element[0] = pair.extract(0usize);
                    element[1] = pair.extract(1usize);
                } else {
                    let word = self.word(word_of(index, size));
                    element[0] = if size < 4 { narrow(word, index, size) } else { word };
                }
            }
            _ => {
                if size < 4 {
                    element[0] = narrow(self.word(word_of(index, size)), index, size);
                } else {
                    #[unroll]
                    for i in 0..size / 4 {
                        element[i] = self.word(word_of(index, size) + i);
                    }
                }
            }
        }
        element
    }

    /// The vector of `count` elements at `index`. `aligned` promises that `count` divides `index`; `Vec128`s need it.
    /// Any other vector must end within the buffer.
    pub fn read_vector(
        &self,
        index: usize,
        #[comptime] count: usize,
        #[comptime] size: usize,
        #[comptime] aligned: bool,
    ) -> Array<u32> {
        let len = comptime!(words(count, size));
        let mut vector = Array::new(len);
        if count == 1 {
            copy_words(&self.read(index, size), &mut vector, len);
        } else {
            #[comptime]
            match self {
                Binding::Vec128s(_) | Binding::FloatVec128s(_) | Binding::UnpaddedVec128s(_, _) =>
                {
                    #[unroll]
                    for i in 0..len / 4 {
                        let vec128 = self.vec128(index / comptime!(VEC128_BYTES / size) + i);
                        #[unroll]
                        for j in 0..4usize {
                            vector[4 * i + j] = vec128.extract(j);
                        }
                    }
                }
                Binding::Pairs(buffer) =>
                {
                    #[unroll]
                    for i in 0..len / 2 {
                        let pair = buffer[index / comptime!(8 / size) + i];
                        vector[2 * i] = pair.extract(0usize);
                        vector[2 * i + 1] = pair.extract(1usize);
                    }
                }
                _ => {
                    // The words of 8-byte elements use all the bits of an address.
                    let first = if size == 8 { word_of(index, size) } else { unwrapping(word_of(index, size)) };
                    #[unroll]
                    for i in 0..len {
                        vector[i] = self.vector_word(first + i, comptime!(!aligned && count * size % 4 == 0));
                    }
                    if comptime!(size < 4 && !(aligned && count * size >= 4)) {
                        let last = self.word(word_of(index + comptime!(count - 1), size));
                        realign(&mut vector, last, index, len, size);
                    }
                }
            }
        }
        vector
    }
}
