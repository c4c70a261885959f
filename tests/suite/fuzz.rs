//! Wild views and options. Every call must end in a right result or an error.

use cubeops::testing::{built_in, shrink::shrink};
use cubeops::{DType, Error, ReduceOp};
use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::{Layout, Mirror, Op, Profile, Trial, Values, client, sweep_as};
use crate::resize::any_case;

const HUGE: [usize; 6] = [1 << 31, u32::MAX as usize, 1 << 32, 1 << 40, 1 << 63, usize::MAX];
const CAPACITY: usize = 2048;

/// Mostly `sane`, so that many calls get past validation with one wild argument.
fn mostly<T: Clone>(t: &mut Trial, sane: T, wild: &[T]) -> T {
    if t.one_in(12) { t.pick(wild) } else { sane }
}

/// Now and then changes a number, a flag or the length of a list.
fn mutate(t: &mut Trial, value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| mutate(t, field)),
        Value::Array(items) => {
            let len = mostly(t, items.len(), &[0, items.len() + 1, 9]);
            items.resize(len, json!(1));
            items.iter_mut().for_each(|item| mutate(t, item));
        }
        Value::Number(number) if t.one_in(12) => {
            let (huge, whole) = (json!(t.pick(&HUGE)), json!(t.pick(&[0, 1, 2, 5, -1, -5, i64::MIN, i64::MAX])));
            let real = json!(t.pick(&[0.0, -1.0, 1e-40, 1e-3, 1e10, 1e38, 1e300]));
            *value = if number.is_f64() { real } else { t.pick(&[huge, whole]) };
        }
        Value::Bool(flag) => *flag ^= t.one_in(4),
        _ => {}
    }
}

/// Now and then puts in a number that JSON cannot hold.
fn spoil(t: &mut Trial, op: &mut Op) {
    let wild = &[f32::NAN, f32::INFINITY];
    match op {
        Op::Resize(options) => {
            let lists = [&mut options.scales, &mut options.roi].into_iter().flatten().flatten();
            lists.chain([&mut options.cubic_coeff_a]).for_each(|value| *value = mostly(t, *value, wild));
        }
        Op::Upsample(options) => options.scales.iter_mut().for_each(|scale| *scale = mostly(t, *scale, wild)),
        Op::Interpolate(options) => {
            options
                .scale_factor
                .iter_mut()
                .flatten()
                .for_each(|scale| *scale = mostly(t, *scale, &wild.map(f64::from)));
        }
        _ => {}
    }
}

/// A view that is mostly of this type and shape, or the error that refused it.
fn operand(t: &mut Trial, dtype: DType, shape: &[usize]) -> cubeops::Result<Mirror> {
    let dtype = mostly(t, dtype, &DType::ALL);
    let mut layout = Layout { shape: shape.to_vec(), strides: Vec::new(), offset: mostly(t, 3, &HUGE) };
    layout.strides = (0..mostly(t, shape.len(), &[0, 9])).map(|_| t.pick(&[0, 1, 2, 5, 16, 37])).collect();
    if !shape.is_empty() && t.one_in(4) {
        let axis = t.within(0..=shape.len() - 1);
        layout.shape[axis] = t.pick(&[&HUGE[..], &[0, 0, 1, 7]].concat());
        if let Some(stride) = layout.strides.get_mut(axis) {
            *stride = mostly(t, 0, &HUGE);
        }
    }
    Mirror::new(t.array(dtype, &[CAPACITY], Values::Ordinary), layout)
}

/// Whether the call could rightly combine billions of elements into a few, which the reference would never finish.
fn is_endless(op: &Op, operands: &[Mirror]) -> bool {
    use Op::*;
    let keeps =
        matches!(op, Binary(_) | Permute { .. } | PackNc4hw4 {} | Tile4x4 {} | Sort(_) | SortPairs(_) | SortIndices(_));
    !keeps && operands.iter().any(|operand| operand.tensor.len() >= HUGE[0])
}

/// Starts from the command's built-in calls, which have every operation, or from resizes with every option.
#[rstest]
fn a_right_result_or_an_error(#[values(false, true)] resizes: bool) {
    let mut calls = built_in::workloads();
    // A product of ordinary floats overflows or not according to its order.
    calls.retain(|call| !matches!(&call.op, Op::Reduce(options) if options.kind == ReduceOp::Prod));
    // A list in a wild view is not sorted.
    calls.retain(|call| !matches!(call.op, Op::SearchSorted { .. }));
    let (mut right, mut refused) = (0, 0);
    sweep_as(("fuzz", resizes), &[Profile::Native], 0..if resizes { 400 } else { 600 }, |t, _| {
        t.capabilities.max_buffer = 1 << 22;
        let (op, inputs) = if resizes {
            let (op, shape) = any_case(t);
            (op, vec![(DType::F32, shape)])
        } else {
            let call = shrink(&t.pick(&calls), 256, client());
            let (op, inputs) = call.op.in_order(call.inputs).unwrap();
            (op, inputs.into_iter().map(|input| (input.dtype, input.shape)).collect())
        };
        let mut options = json!(op);
        mutate(t, &mut options);
        let Ok(mut op) = serde_json::from_value(options) else { return };
        spoil(t, &mut op);
        let operands: cubeops::Result<Vec<_>> = inputs.iter().map(|(dtype, shape)| operand(t, *dtype, shape)).collect();
        let outcome = match operands {
            Ok(operands) if is_endless(&op, &operands) => return,
            operands => operands.and_then(|operands| t.try_check(&op, &operands)),
        };
        match outcome {
            Ok(()) => right += 1,
            Err(Error::Device(error)) => panic!("the device failed a call that passed validation: {error}"),
            Err(_) => refused += 1,
        }
    });
    assert!(right >= 10 && refused >= 10, "{right} results and {refused} errors: the sample is lopsided");
}
