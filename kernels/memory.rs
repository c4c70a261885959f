//! Moving elements between buffers and registers, whatever their type.
//!
//! A *run* is a few consecutive elements, held as the 32-bit words that they fill in memory.

use cubecl::prelude::*;

/// Sixteen bytes: the widest access.
pub type Quad = Vector<u32, Const<4>>;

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
}

/// A buffer, bound as the type that a plan accesses it by.
#[derive(CubeType, CubeLaunch)]
pub enum Binding {
    Absent,
    Quads(Box<[Quad]>),
    Words(Box<[u32]>),
    Halves(Box<[u16]>),
    Bytes(Box<[u8]>),
    /// For narrow stores on a device that has only words.
    Atomics(Box<[Atomic<u32>]>),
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
        let mut word = 0u32;
        #[comptime]
        match self {
            Binding::Words(buffer) => word = buffer[index],
            Binding::Atomics(buffer) => word = buffer[index].load(),
            Binding::Quads(buffer) => {
                let quad = buffer[index >> 2];
                let odd = index & 1 != 0;
                let low = select(odd, quad.extract(1usize), quad.extract(0usize));
                let high = select(odd, quad.extract(3usize), quad.extract(2usize));
                word = select(index & 2 != 0, high, low);
            }
            _ => misplanned(),
        }
        word
    }

    /// The quad at `index`, or the last one if that is past the end.
    pub fn quad_clamped(&self, index: usize) -> Quad {
        let mut quad = Quad::zeroed();
        #[comptime]
        match self {
            Binding::Quads(buffer) => quad = buffer[min(index, buffer.len() - 1)],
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
                Binding::Quads(buffer) => {
                    #[unroll]
                    for i in 0..len / 4 {
                        let quad = buffer[index / comptime!(QUAD / size) + i];
                        #[unroll]
                        for j in 0..4usize {
                            run[4 * i + j] = quad.extract(j);
                        }
                    }
                }
                _ => {
                    let first = word_of(index, size);
                    #[unroll]
                    for i in 0..len {
                        run[i] = self.word(first + i);
                    }
                    if comptime!(size < 4 && !(aligned && count * size >= 4)) {
                        let last = self.word(word_of(index + comptime!(count - 1), size));
                        let shift = shift_of(index, size);
                        #[unroll]
                        for i in 0..len {
                            let next = if comptime!(i + 1 < len) { run[i + 1] } else { last };
                            run[i] = (run[i] >> shift) | ((next << 1) << (31 - shift));
                        }
                    }
                }
            }
        }
        run
    }

    /// The `count` elements from `index` on, which lie as `access` says. Only a strided one uses `step`.
    pub fn gather(&self, index: usize, step: usize, #[comptime] access: Access, #[comptime] count: usize, #[comptime] size: usize) -> Array<u32> {
        if comptime!(matches!(access, Access::Aligned | Access::Shifted)) {
            self.read_run(index, count, size, comptime!(access == Access::Aligned))
        } else {
            let mut run = Array::new(comptime!(words(count, size)));
            if comptime!(access == Access::Repeated) {
                splat(&mut run, &self.read(index, size), count, size);
            } else {
                #[unroll]
                for j in 0..count {
                    set_lane(&mut run, j, &self.read(index + j * step, size), size);
                }
            }
            run
        }
    }
}

/// An output. Whole runs and single elements have a binding each, and never share a word.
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
            Binding::Quads(buffer) => {
                #[unroll]
                for i in 0..len / 4 {
                    let mut quad = Quad::empty();
                    #[unroll]
                    for j in 0..4usize {
                        quad.insert(j, run[4 * i + j]);
                    }
                    buffer[index / comptime!(QUAD / size) + i] = quad;
                }
            }
            Binding::Words(buffer) => {
                #[unroll]
                for i in 0..len {
                    buffer[word_of(index, size) + i] = run[i];
                }
            }
            _ => {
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
        Binding::Atomics(buffer) => {
            let shift = shift_of(index, size);
            let word = word_of(index, size);
            buffer[word].fetch_and(!(comptime!(mask(size)).runtime() << shift));
            buffer[word].fetch_or(element[0] << shift);
        }
        Binding::Words(buffer) => {
            #[unroll]
            for i in 0..size / 4 {
                buffer[word_of(index, size) + i] = element[i];
            }
        }
        _ => misplanned(),
    }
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
