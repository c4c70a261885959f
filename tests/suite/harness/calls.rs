//! One call of each operation.

use std::{collections::HashSet, mem::discriminant};

use cubeops::testing::{built_in, shrink::shrink};

use super::{Mirror, Op, Placement, Trial, client};

/// The last built-in call of each operation, on operands of at most `elements`: a power of two.
pub fn every_operation(t: &mut Trial, elements: usize) -> Vec<(Op, Vec<Mirror>)> {
    let (calls, mut seen) = (built_in::workloads(), HashSet::new());
    let calls = calls.iter().rev().filter(|call| seen.insert(discriminant(&call.op)));
    let jobs = calls.map(|call| shrink(call, elements, client()).generate(u64::MAX).unwrap());
    let jobs = Vec::from_iter(jobs);
    let mut place = |view| t.place(&cubeops::reference::Expected::from(view).to_array(), Placement::Whole);
    jobs.iter().map(|job| (job.op.clone(), job.views().into_iter().map(&mut place).collect())).collect()
}
