//! Moving elements between buffers and registers, whatever their type.
//!
//! A *run* is a few consecutive elements, held as the 32-bit words that they fill in memory.

use cubecl::prelude::*;
use half::f16;

/// Sixteen bytes: the widest access.
pub type Quad = Vector<u32, Const<4>>;

type Pair = Vector<u32, Const<2>>;
type Floats = Vector<f32, Const<4>>;
type HalfFloats = Vector<f16, Const<4>>;

/// Bytes in a [`Quad`].
pub const QUAD: usize = 16;

/// The words that `count` elements of `size` bytes fill.
pub const fn words(count: usize, size: usize) -> usize {
    (count * size).div_ceil(4)
}

/// How the elements of a run lie in an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Consecutive, and aligned as the run is.
    Aligned,
    /// Consecutive.
    Shifted,
    /// All the same one.
    Repeated,
    /// A stride apart.
    Strided,
    /// So many are a stride apart, and the rest are zeros that are not in memory.
    Partial(usize),
}

/// A buffer, bound as the type that a plan accesses it by.
#[derive(CubeType, CubeLaunch)]
#[allow(dead_code, reason = "only its launch and expansion forms are built")]
pub enum Binding {
    Absent,
    Quads(Box<[Quad]>),
    /// Also keeps a 64-bit store whole: driver 580 converts an `f64` whose low word alone is stored, instead of cutting it.
    Pairs(Box<[Pair]>),
    Words(Box<[u32]>),
    Halves(Box<[u16]>),
    Bytes(Box<[u8]>),
    /// For narrow stores on a device that has only words.
    Atomics(Box<[Atomic<u32>]>),
    /// An `f16` buffer that reads and writes as `f32` quads or words, for a device that cannot reach an `f16`'s bits.
    FloatQuads(Box<[HalfFloats]>),
    FloatWords(Box<[f16]>),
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
            Binding::Words(buffer) => buffer[index],
            Binding::Atomics(buffer) => buffer[index].load(),
            Binding::FloatWords(buffer) => u32::reinterpret(f32::cast_from(buffer[index])),
            Binding::Pairs(buffer) => {
                let pair = buffer[index >> 1];
                select(odd, pair.extract(1usize), pair.extract(0usize))
            }
            _ => {
                let quad = self.quad(index >> 2);
                let low = select(odd, quad.extract(1usize), quad.extract(0usize));
                let high = select(odd, quad.extract(3usize), quad.extract(2usize));
                select(index & 2 != 0, high, low)
            }
        }
    }

    /// The quad at `index`.
    pub fn quad(&self, index: usize) -> Quad {
        let mut quad = Quad::zeroed();
        #[comptime]
        match self {
            Binding::Quads(buffer) => quad = buffer[index],
            Binding::FloatQuads(buffer) => quad = Quad::reinterpret(Floats::cast_from(buffer[index])),
            _ => misplanned(),
        }
        quad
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

    /// The run of `count` elements at `index`. `aligned` promises that `count` divides `index`; quads need it.
    pub fn read_run(
        &self,
        index: usize,
        #[comptime] count: usize,
        #[comptime] size: usize,
        #[comptime] aligned: bool,
    ) -> Array<u32> {
        let len = comptime!(words(count, size));
        let mut run = Array::new(len);
        if count == 1 {
            copy_words(&self.read(index, size), &mut run, len);
        } else {
            #[comptime]
            match self {
                Binding::Quads(_) | Binding::FloatQuads(_) =>
                {
                    #[unroll]
                    for i in 0..len / 4 {
                        let quad = self.quad(index / comptime!(QUAD / size) + i);
                        #[unroll]
                        for j in 0..4usize {
                            run[4 * i + j] = quad.extract(j);
                        }
                    }
                }
                Binding::Pairs(buffer) =>
                {
                    #[unroll]
                    for i in 0..len / 2 {
                        let pair = buffer[index / comptime!(8 / size) + i];
                        run[2 * i] = pair.extract(0usize);
                        run[2 * i + 1] = pair.extract(1usize);
                    }
                }
                _ => {
                    // The words of 8-byte elements use all the bits of an address.
                    let first = if size == 8 { word_of(index, size) } else { unwrapping(word_of(index, size)) };
                    #[unroll]
                    for i in 0..len {
                        run[i] = self.word(first + i);
                    }
                    if comptime!(size < 4 && !(aligned && count * size >= 4)) {
                        let last = self.word(word_of(index + comptime!(count - 1), size));
                        realign(&mut run, last, index, len, size);
                    }
                }
            }
        }
        run
    }

    /// The `count` elements from `index` on, which lie as `access` says. Only a strided one uses `step`.
    pub fn gather(
        &self,
        index: usize,
        step: usize,
        #[comptime] access: Access,
        #[comptime] count: usize,
        #[comptime] size: usize,
    ) -> Array<u32> {
        if comptime!(matches!(access, Access::Aligned | Access::Shifted)) {
            self.read_run(index, count, size, comptime!(access == Access::Aligned))
        } else {
            let mut run = Array::new(comptime!(words(count, size)));
            if comptime!(access == Access::Repeated) {
                splat(&mut run, &self.read(index, size), count, size);
            } else {
                #[unroll]
                for j in 0..count {
                    if comptime!(!matches!(access, Access::Partial(lanes) if j >= lanes)) {
                        set_lane(&mut run, j, &self.read(index + j * step, size), size);
                    }
                }
            }
            run
        }
    }
}

/// An output. Whole runs and single elements have a binding each, or one for both, and never share a word.
#[derive(CubeType, CubeLaunch)]
pub struct Sink {
    pub runs: Binding,
    pub singles: Binding,
    #[cube(comptime)]
    pub size: usize,
}

#[cube]
impl Sink {
    /// Writes one element, which has zeros above it. Its neighbours may be written by other units meanwhile.
    pub fn write(&mut self, index: usize, element: &Array<u32>) {
        write_single(&mut self.singles, index, element, comptime!(self.size));
    }

    /// Writes a run of `count` elements at `index`, which `count` divides. With no binding for runs, it may lie anywhere.
    pub fn write_run(&mut self, index: usize, run: &Array<u32>, #[comptime] count: usize) {
        let size = comptime!(self.size);
        let len = comptime!(words(count, size));
        #[comptime]
        match &mut self.runs {
            Binding::Quads(buffer) =>
            {
                #[unroll]
                for i in 0..len / 4 {
                    buffer[index / comptime!(QUAD / size) + i] = vector::<Const<4>>(run, comptime!(4 * i));
                }
            }
            Binding::FloatQuads(buffer) =>
            {
                #[unroll]
                for i in 0..len / 4 {
                    buffer[index / 4 + i] =
                        HalfFloats::cast_from(Floats::reinterpret(vector::<Const<4>>(run, comptime!(4 * i))));
                }
            }
            Binding::FloatWords(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[index + i] = f16::cast_from(f32::reinterpret(run[i]));
                }
            }
            Binding::Pairs(buffer) =>
            {
                #[unroll]
                for i in 0..len / 2 {
                    buffer[index / comptime!(8 / size) + i] = vector::<Const<2>>(run, comptime!(2 * i));
                }
            }
            Binding::Atomics(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i].store(run[i]);
                }
            }
            Binding::Words(buffer) =>
            {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i] = run[i];
                }
            }
            _ =>
            {
                #[unroll]
                for j in 0..count {
                    write_single(&mut self.singles, index + j, &lane(run, j, size), size);
                }
            }
        }
    }
}

#[cube]
fn write_single(binding: &mut Binding, index: usize, element: &Array<u32>, #[comptime] size: usize) {
    #[comptime]
    match binding {
        Binding::Halves(buffer) => buffer[index] = u16::cast_from(element[0]),
        Binding::Bytes(buffer) => buffer[index] = u8::cast_from(element[0]),
        Binding::Pairs(buffer) => buffer[index] = vector::<Const<2>>(element, 0usize),
        Binding::FloatWords(buffer) => buffer[index] = f16::cast_from(f32::reinterpret(element[0])),
        Binding::Atomics(buffer) => {
            let shift = shift_of(index, size);
            let word = word_of(index, size);
            buffer[word].fetch_and(!(comptime!(mask(size)).runtime() << shift));
            buffer[word].fetch_or(element[0] << shift);
        }
        Binding::Words(buffer) =>
        {
            #[unroll]
            for i in 0..size / 4 {
                buffer[word_of(index, size) + i] = element[i];
            }
        }
        _ => misplanned(),
    }
}

/// Moves `len` words, and the `last` after them, down until the narrow element at `index` starts the first.
#[cube]
pub fn realign(run: &mut Array<u32>, last: u32, index: usize, #[comptime] len: usize, #[comptime] size: usize) {
    let shift = shift_of(index, size);
    #[unroll]
    for i in 0..len {
        let next = if comptime!(i + 1 < len) { run[i + 1] } else { last };
        run[i] = (run[i] >> shift) | ((next << 1) << (31 - shift));
    }
}

/// The distance from `address` up to a multiple of `grain`, a power of two.
#[cube]
pub fn to_multiple(address: usize, #[comptime] grain: usize) -> usize {
    (0 - address) % grain
}

/// Some words of a run, from `first`.
#[cube]
fn vector<N: Size>(run: &Array<u32>, #[comptime] first: usize) -> Vector<u32, N> {
    let mut vector = Vector::<u32, N>::empty();
    #[unroll]
    for i in 0..vector.vector_size() {
        vector.insert(i, run[first + i]);
    }
    vector
}

/// An index, with its top bit known to be clear. Constants added to it then fold into the address.
#[cube]
pub fn unwrapping(index: usize) -> usize {
    (index << 1) >> 1
}

/// Ones over an element of at most four bytes.
pub const fn mask(size: usize) -> u32 {
    u32::MAX >> (32 - 8 * size)
}

/// The first word of the element at `index`.
#[cube]
pub fn word_of(index: usize, #[comptime] size: usize) -> usize {
    if size < 4 { index / comptime!(4 / size) } else { index * comptime!(size / 4) }
}

/// Where in its word the narrow element at `index` starts.
#[cube]
fn shift_of(index: usize, #[comptime] size: usize) -> u32 {
    (index as u32 * comptime!(8 * size as u32)) & 31
}

/// The narrow element at `index`, out of the word that holds it.
#[cube]
pub fn narrow(word: u32, index: usize, #[comptime] size: usize) -> u32 {
    (word >> shift_of(index, size)) & comptime!(mask(size))
}

/// Element `j` of a run, with zeros above it.
#[cube]
pub fn lane(run: &Array<u32>, #[comptime] j: usize, #[comptime] size: usize) -> Array<u32> {
    let first = comptime!(j * size / 4);
    let mut element = Array::new(comptime!(words(1, size)));
    if size < 4 {
        element[0] = (run[first] >> comptime!((j * size % 4 * 8) as u32)) & comptime!(mask(size));
    } else {
        #[unroll]
        for i in 0..size / 4 {
            element[i] = run[first + i];
        }
    }
    element
}

/// Makes `element`, which has zeros above it, element `j` of a run. A run is filled in order.
#[cube]
pub fn set_lane(run: &mut Array<u32>, #[comptime] j: usize, element: &Array<u32>, #[comptime] size: usize) {
    let first = comptime!(j * size / 4);
    if comptime!(j * size % 4 != 0) {
        run[first] |= element[0] << comptime!((j * size % 4 * 8) as u32);
    } else {
        #[unroll]
        for i in 0..comptime!(words(1, size)) {
            run[first + i] = element[i];
        }
    }
}

/// Fills a run of `count` elements with one.
#[cube]
pub fn splat(run: &mut Array<u32>, element: &Array<u32>, #[comptime] count: usize, #[comptime] size: usize) {
    #[unroll]
    for j in 0..count {
        set_lane(run, j, element, size);
    }
}

/// Copies the first `len` words.
#[cube]
pub fn copy_words(from: &Array<u32>, to: &mut Array<u32>, #[comptime] len: usize) {
    #[unroll]
    for i in 0..len {
        to[i] = from[i];
    }
}

/// Where word `index` of a shared array lies. The gaps spread any power-of-two stride over all the banks.
#[cube]
pub fn banked(index: usize) -> usize {
    index + (index >> 5) + (index >> 10)
}

/// The length of a shared array that holds `words` through [`banked`].
pub const fn banked_len(words: usize) -> usize {
    words + words / 32 + words / 1024
}
