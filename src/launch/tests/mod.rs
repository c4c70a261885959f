//! The door's rules that no operation of the library breaks, tried with kernels that do.

mod collective;

use cubecl::prelude::*;
use rstest::rstest;

use super::{Grid, Launch, offset_calculator};
use crate::kernels::{
    io::*,
    launch::*,
    sort::ResultsLaunch,
    top_k::{CopyGroups, CopyGroupsLaunch},
};
use crate::tensor::layout::Axis;
use crate::{Capabilities, DType, Error, Tensor};

fn words(values: &[u32], change: impl FnOnce(&mut Capabilities)) -> Tensor {
    let x = Tensor::from_slice(&crate::testing::device().1, values, [values.len()]).unwrap();
    let mut capabilities = Capabilities { checked: true, ..x.capabilities().clone() };
    change(&mut capabilities);
    // SAFETY: these tests only take capabilities away.
    unsafe { x.with_capabilities(capabilities) }
}

/// Moves a word of `x` to one of `out`, through one of four in shared memory.
#[derive(CubeType, CubeLaunch)]
struct Move {
    x: Box<[u32]>,
    out: Box<[u32]>,
    from: usize,
    through: usize,
    to: usize,
}

#[cube]
impl Kernel for Move {
    fn run(&mut self) {
        let mut shared = Shared::<[u32]>::new_slice(4usize);
        shared[self.through] = self.x[self.from];
        if self.to > 100 {
            terminate!();
        }
        self.out[self.to] = shared[self.through];
    }
}

fn run_move(x: &Tensor, out: &Tensor, [from, through, to]: [usize; 3]) -> crate::Result<()> {
    let mut launch = Launch::new(x);
    let arguments = MoveLaunch { x: launch.words(x), out: launch.words_mut(out), from, through, to };
    // SAFETY: the checked mode holds every access to its array.
    unsafe { launch.run::<Move>(Grid { cubes: 1, units: 1 }, arguments) }
}

#[rstest]
#[case::within([2, 3, 1], None)]
#[case::read([3, 0, 0], Some("buffer 0"))]
#[case::write([0, 0, 2], Some("buffer 1"))]
#[case::shared([0, 4, 0], Some("shared memory"))]
#[case::before_an_early_end([3, 0, 101], Some("buffer 0"))]
fn the_checked_mode_reports_any_stray_access(#[case] indices: [usize; 3], #[case] stray: Option<&str>) {
    let (x, out) = (words(&[1, 2, 3], |_| {}), words(&[0; 8], |_| {}));
    let message = run_move(&x, &out.slice(0, 0..2).unwrap(), indices).err().map(|error| error.to_string());
    assert_eq!(message, stray.map(|array| format!("the kernel Move accessed {array} out of bounds")));
    assert_eq!(out.to_vec::<u32>().unwrap()[2..], [0; 6]);
}

#[test]
fn a_position_from_memory_is_clamped() {
    let [keys, chosen, out] = [&[5, 6, 7, 8][..], &[1 << 30], &[0; 2]].map(|values| words(values, |_| {}));
    let layout = || RowLayoutLaunch { rows: offset_calculator::<1>(&[] as &[Axis<1>], [0]), step: None.into() };
    let mut launch = Launch::new(&keys);
    let [keys, chosen] = [&keys, &chosen].map(|x| RowReaderLaunch {
        reader: launch.scalars(x),
        layout: layout(),
        last_column: x.len() - 1,
    });
    let target = RowWriterLaunch { writer: launch.writer(&out, 1, true), layout: layout() };
    let results = ResultsLaunch { keys: Some(target).into(), values: None.into(), payload: None.into(), keep: 2 };
    let arguments =
        CopyGroupsLaunch { keys, chosen, results, rows: 1, candidates: 2, groups: 1, bits: 1, ungrouped: 4 };
    // SAFETY: the checked mode holds every access to its array.
    unsafe { launch.run::<CopyGroups>(Grid { cubes: 1, units: 2 }, arguments) }.unwrap();
    assert_eq!(out.to_vec::<u32>().unwrap(), [8, 8]);
}

#[test]
fn without_aliasing_a_written_buffer_is_bound_once() {
    let whole = words(&[0; 40], |capabilities| capabilities.aliasing = false);
    let [x, first, second] = [0..7, 7..20, 20..40].map(|range| whole.slice(0, range).unwrap());
    for dtype in [DType::U8, DType::U16, DType::U32, DType::U64] {
        let mut launch = Launch::new(&whole);
        launch.scalars(&x);
        for out in [&first, &second] {
            launch.writer_of(out, dtype.size(), 16 / dtype.size(), true);
        }
        assert_eq!(launch.stage_aliases().unwrap().len(), 1);
        let [a, b, c] = &launch.slots[..] else { panic!("{} slots", launch.slots.len()) };
        assert!([(a, b), (a, c), (b, c)].iter().all(|(one, other)| !one.tensor.shares_allocation(&other.tensor)));
    }
}

#[test]
fn more_bindings_than_the_device_has_are_refused() {
    let x = words(&[1], |capabilities| capabilities.max_bindings = 1);
    assert!(matches!(run_move(&x, &words(&[0], |_| {}), [0; 3]), Err(Error::TooLarge { limit: 1, .. })));
}

#[test]
fn grids_fold_within_the_limit_and_waste_little() {
    let capabilities = Capabilities::minimal();
    for cubes in [1, 65_535, 65_536, 1 << 24, (1 << 33) + 1] {
        let CubeCount::Static(x, y, z) = Grid { cubes, units: 1 }.count(&capabilities) else {
            panic!("a dynamic grid")
        };
        let launched = x as usize * y as usize * z as usize;
        assert!(x.max(y).max(z) <= 65_535 && launched >= cubes && launched - cubes <= cubes / 10_000, "{cubes}");
    }
}
