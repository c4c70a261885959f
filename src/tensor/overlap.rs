//! Whether two elements of strided views can lie in one place. An interleaving too tangled to settle quickly counts as
//! overlap.

use smallvec::SmallVec;

use super::layout::Layout;

/// Any number of steps from `least` to `most`, of one stride.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Steps {
    stride: i64,
    least: i64,
    most: i64,
}

type Moves = SmallVec<[Steps; 8]>;

/// The choices that a search may try.
const BUDGET: usize = 1_000_000;

impl Layout {
    /// The steps from the first element to the others, for elements of `size`.
    fn steps(&self, size: usize) -> impl Iterator<Item = Steps> {
        let axes = self.strides.iter().zip(&self.shape).filter(|&(_, &extent)| extent > 1);
        axes.map(move |(&stride, &extent)| Steps { stride: (stride * size) as i64, least: 0, most: extent as i64 - 1 })
    }

    /// Whether two of its elements may share a place.
    pub fn overlaps_itself(&self) -> bool {
        if self.len() == 0 {
            return false;
        }
        let mut moves: Moves = self.steps(1).map(|steps| Steps { least: -steps.most, ..steps }).collect();
        moves.sort_unstable();
        moves.first().is_some_and(|steps| steps.stride == 0) || covers(&moves, 0, false, &mut { BUDGET })
    }

    /// Whether it may share a byte with another view. Each comes with its first byte, and the size of its elements.
    pub fn meets(
        &self,
        (start, size): (usize, usize),
        other: &Self,
        (other_start, other_size): (usize, usize),
    ) -> bool {
        if self.len() == 0 || other.len() == 0 {
            return false;
        }
        let back = other.steps(other_size).map(|steps| Steps { least: -steps.most, most: 0, ..steps });
        let within = Steps { stride: 1, least: 1 - other_size as i64, most: size as i64 - 1 };
        let mut moves: Moves = self.steps(size).chain(back).chain([within]).filter(|steps| steps.stride > 0).collect();
        moves.sort_unstable();
        moves.dedup_by(|next, kept| {
            let same = next.stride == kept.stride;
            if same {
                (kept.least, kept.most) = (kept.least + next.least, kept.most + next.most);
            }
            same
        });
        covers(&moves, other_start as i64 - start as i64, true, &mut { BUDGET })
    }
}

/// Whether some of the `moves`, which rise by stride, add up to `gap`. If `moved` is false, one must be taken.
fn covers(moves: &[Steps], gap: i64, moved: bool, budget: &mut usize) -> bool {
    let Some((&Steps { stride, least, most }, inner)) = moves.split_last() else { return moved && gap == 0 };
    let (low, high) =
        inner.iter().fold((0, 0), |(low, high), by| (low + by.stride * by.least, high + by.stride * by.most));
    let first = (gap - high + stride - 1).div_euclid(stride).max(if moved { least } else { 0 });
    (first..=(gap - low).div_euclid(stride).min(most)).any(|steps| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || covers(inner, gap - steps * stride, moved || steps != 0, budget)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    fn any_view() -> impl Strategy<Value = Layout> {
        let parts = ([1..5usize, 1..5, 1..5], [0..9usize, 0..9, 0..20], 0..9usize);
        parts.prop_map(|(shape, strides, offset)| Layout {
            shape: shape[..].into(),
            strides: strides[..].into(),
            offset,
        })
    }

    /// The offset of each element, in row-major order.
    fn offsets(view: &Layout) -> Vec<usize> {
        view.shape.iter().zip(&view.strides).fold(vec![view.offset], |starts, (&extent, stride)| {
            starts.into_iter().flat_map(|start| (0..extent).map(move |i| start + i * stride)).collect()
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn overlap_is_exact_for_small_views(a in any_view(), b in any_view(), sizes in [0..3u32, 0..3]) {
            prop_assert_eq!(a.overlaps_itself(), HashSet::<usize>::from_iter(offsets(&a)).len() < a.len());
            let [m, n] = sizes.map(|power| 1 << power);
            let bytes = |view, size| HashSet::<usize>::from_iter(offsets(view).iter().flat_map(|at| at * size..(at + 1) * size));
            prop_assert_eq!(a.meets((a.offset * m, m), &b, (b.offset * n, n)), !bytes(&a, m).is_disjoint(&bytes(&b, n)));
        }

        #[test]
        fn a_reshape_is_found_whenever_strides_can_express_it(view in any_view(), first in 1..9usize, second in 1..5usize) {
            let old = offsets(&view);
            if view.len().is_multiple_of(first * second) {
                let shape = [first, second, view.len() / (first * second)];
                let step = |i: usize| old.get(i).map_or(0, |at| at.saturating_sub(view.offset));
                let strides = [second * shape[2], shape[2], 1].map(step)[..].into();
                let exists = offsets(&Layout { shape: shape[..].into(), strides, offset: view.offset }) == old;
                prop_assert_eq!(view.reshaped(&shape).as_ref().map(offsets), exists.then_some(old));
            }
        }
    }
}
