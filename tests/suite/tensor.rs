//! Making, viewing and reading tensors, and choosing a device.

use std::process::Command;

use cubecl::ir::ElemType;
use cubecl::server::Handle;
use cubecl::std::tensor::TensorHandle;
use cubeops::reference::Expected;
use cubeops::{BinaryOp, DType, Sort, Tensor};
use half::f16;

use crate::harness::{Profile, Values, as_each, assert_refused, blank, client, device, sweep};

/// `0..24` as `[2, 3, 4]`.
fn counting() -> Tensor {
    Tensor::from_slice(client(), &Vec::from_iter(0..24), [2, 3, 4]).unwrap()
}

fn read(tensor: cubeops::Result<Tensor>) -> Vec<i32> {
    tensor.unwrap().to_vec().unwrap()
}

#[test]
fn any_view_reads_back_in_row_major_order() {
    sweep("read", DType::ALL.repeat(2), |t, dtype| {
        let shape = t.shape(0..=5, 2000);
        let x = t.input(dtype, &shape, Values::Bits);
        let got = t.profiled(&x.tensor).to_bytes().unwrap();
        assert!(got == Expected::from(x.host()).to_array().bytes, "{:?}", x.host());
    });
}

#[test]
fn host_types_round_trip() {
    let flags = Tensor::from_slice(client(), &[true, false, true], [3]).unwrap();
    assert_eq!((flags.dtype(), flags.to_vec::<bool>().unwrap()), (DType::Bool, vec![true, false, true]));
    let half = Tensor::from_slice(client(), &[f16::PI], []).unwrap();
    assert_eq!((half.rank(), half.len(), half.to_vec::<f16>().unwrap()), (0, 1, vec![f16::PI]));
    let none = Tensor::from_slice::<u64>(client(), &[], [3, 0]).unwrap();
    assert!(none.is_empty() && none.to_vec::<u64>().unwrap().is_empty());
    assert_eq!(cubecl::future::block_on(counting().to_vec_async::<i32>()).unwrap(), Vec::from_iter(0..24));
}

#[test]
fn views_select_the_right_elements() {
    let x = counting();
    assert_eq!((x.shape(), x.strides(), x.offset()), (&[2, 3, 4][..], &[12, 4, 1][..], 0));
    let column = x.slice(-1, 1..2).unwrap();
    assert!(x.is_contiguous() && !column.is_contiguous());
    assert_eq!(read(column.slice(0, 1..2)), [13, 17, 21]);
    assert_eq!(read(column.permuted(&[2, 1, 0])), [1, 13, 5, 17, 9, 21]);
    assert_eq!(read(column.view([2], [5], 2)), [2, 7], "an offset counts from the start of the buffer");
    assert_eq!(read(x.view([2, 1], [1, 1], 7).unwrap().broadcast_to([2, 2, 2])), [7, 7, 8, 8, 7, 7, 8, 8]);
    assert_eq!(read(x.slice(0, 1..2).unwrap().reshape([12])), Vec::from_iter(12..24));
    assert!(read(x.slice(1, 3..3)).is_empty());
}

#[test]
fn axes_are_added_dropped_swapped_and_stepped() -> cubeops::Result<()> {
    let x = counting();
    assert_eq!(read(x.select(0, -1)?.select(-1, 2)), [14, 18, 22]);
    assert_eq!(read(x.select(0, 0)?.slice_step(0, .., 2)?.slice_step(1, 1.., 2)), [1, 3, 9, 11]);
    assert_eq!(read(x.slice(1, ..=0)?.squeeze(1)?.slice(1, 2..)?.transpose(0, -1)), [2, 14, 3, 15]);
    assert_eq!(read(x.slice(2, 2..)?.reshape([6, 1, 2])?.slice(0, 4..)), [18, 19, 22, 23]);
    assert_eq!((x.unsqueeze(-1)?.shape(), x.unsqueeze(1)?.shape()), (&[2, 3, 4, 1][..], &[2, 1, 3, 4][..]));
    for refused in
        [x.select(1, 3), x.select(1, -4), x.slice(0, ..=2), x.slice_step(0, .., 0), x.slice(2, 2..)?.reshape([12])]
    {
        assert_refused!(refused, Option);
    }
    assert_refused!(x.squeeze(0), Shape);
    assert_refused!(x.unsqueeze(4), Axes);
    assert!(x.transpose(0, 1)?.reshape([24]).unwrap_err().to_string().contains("`contiguous`"));
    Ok(())
}

#[test]
fn tensors_are_filled_on_the_device() -> cubeops::Result<()> {
    assert_eq!(Tensor::zeros(client(), DType::F64, [3])?.to_vec::<f64>()?, [0.0; 3]);
    assert_eq!(Tensor::full(client(), DType::F16, [5], 0.1)?.to_vec::<f16>()?, [f16::from_f32(0.1); 5]);
    assert_eq!(Tensor::full(client(), DType::I64, [], usize::MAX >> 1)?.to_vec::<i64>()?, [i64::MAX]);
    assert_eq!(Tensor::arange(client(), DType::U8, 256)?.to_vec::<u8>()?, Vec::from_iter(0..=255));
    assert_eq!(Tensor::arange(client(), DType::I64, 1001)?.to_vec::<i64>()?, Vec::from_iter(0..1001));
    assert!(Tensor::arange(client(), DType::F32, 0)?.is_empty());
    assert_refused!(Tensor::arange(client(), DType::U8, 257), Scalar);
    assert_refused!(Tensor::full(client(), DType::I32, [1], 0.5), Scalar);
    Ok(())
}

#[test]
fn parts_are_joined_along_any_axis() -> cubeops::Result<()> {
    let x = counting();
    for axis in 0..3 {
        assert_eq!(
            read(cubeops::concat(&[x.slice(axis, ..1)?, x.slice(axis, 1..1)?, x.slice(axis, 1..)?], axis)),
            read(Ok(x.clone()))
        );
    }
    assert_refused!(cubeops::concat(&[&x, &x.slice(1, 1..)?], 0), ShapeMismatch);
    assert_refused!(cubeops::concat(&[&x, &blank(DType::F32, &[2, 3, 4])], 0), TypeMismatch);
    assert_refused!(cubeops::concat_into(&[&x], 0, &x), Overlap);
    assert_refused!(cubeops::concat(&[] as &[Tensor], 0), Option);
    Ok(())
}

#[test]
fn a_tensor_prints_its_values() -> cubeops::Result<()> {
    let halves = Tensor::from_slice(client(), &[0.1, -2.0, f32::NAN, 1e4].map(f16::from_f32), [2, 1, 2])?;
    assert_eq!(format!("{halves:.1}"), "f16[2, 1, 2]\n[[[    0.1,    -2.0]],\n\n [[    NaN, 10000.0]]]");
    let long = Tensor::arange(client(), DType::U16, 2000)?.reshape([1000, 2])?.transpose(0, 1)?;
    let rows = "[[   0,    2,    4, ..., 1994, 1996, 1998],\n [   1,    3,    5, ..., 1995, 1997, 1999]]";
    assert_eq!(long.to_string(), format!("u16[2, 1000]\n{rows}"));
    assert_eq!(Tensor::full(client(), DType::Bool, [], true)?.to_string(), "bool[]\ntrue");
    assert_eq!(blank(DType::F32, &[2, 0]).to_string(), "f32[2, 0]\n[]");
    Ok(())
}

#[test]
fn one_part_of_a_buffer_may_be_written_from_another() {
    as_each("parts", &[Profile::Native, Profile::Minimum], |t| {
        let x = t.profiled(&counting());
        let [first, second] = [0..1, 1..2].map(|range| x.slice(0, range).unwrap());
        cubeops::binary_into(BinaryOp::Mul, &first, -1, &second).unwrap();
        assert_eq!(read(Ok(x)), Vec::from_iter((0..12).chain((0..12).map(|i| -i))));

        // These two meet inside a word.
        let bytes = t.profiled(&Tensor::from_slice(client(), &[1u8, 2, 3, 0, 0, 0, 9], [7]).unwrap());
        cubeops::copy_into(&bytes.slice(0, 0..3).unwrap(), &bytes.slice(0, 3..6).unwrap()).unwrap();
        assert_eq!(bytes.to_vec::<u8>().unwrap(), [1, 2, 3, 1, 2, 3, 9]);

        let x = t.profiled(&Tensor::from_slice(client(), &[7, 5, 6, 0, 0, 0, 0, 0, 0, 9], [10]).unwrap());
        let [keys, values, indices] = [0, 3, 6].map(|start| x.slice(0, start..start + 3).unwrap());
        cubeops::sort_into(&keys, Sort::ascending(), Some(&values), Some(&indices)).unwrap();
        assert_eq!(read(Ok(x)), [7, 5, 6, 5, 6, 7, 1, 2, 0, 9]);
    });
}

#[test]
fn a_handle_shares_the_tensors_memory() {
    let x = counting().permuted(&[2, 0, 1]).unwrap();
    let shared = Tensor::from_handle(client(), x.to_handle().unwrap()).unwrap();
    assert_eq!((shared.dtype(), shared.shape(), shared.strides()), (x.dtype(), x.shape(), x.strides()));
    cubeops::binary_into(BinaryOp::Mul, &shared, 0, &shared).unwrap();
    assert_eq!(read(Ok(x)), [0; 24]);

    let long = Tensor::from_slice(client(), &Vec::from_iter(0..2048), [2048]).unwrap();
    let tail = long.slice(0, 1024..2048).unwrap().to_handle().unwrap();
    let doubled = cubeops::binary(BinaryOp::Mul, &Tensor::from_handle(client(), tail).unwrap(), 2);
    assert_eq!(read(doubled), Vec::from_iter((2048..4096).step_by(2)));
    assert_refused!(long.slice(0, 1..5).unwrap().to_handle(), Misaligned);
}

#[test]
fn a_handle_ends_where_its_view_ends() {
    let first = counting().slice(0, 0..1).unwrap().slice(1, 0..2).unwrap().slice(2, 0..3).unwrap();
    assert_eq!(first.to_handle().unwrap().handle.size_in_used(), 4 * 7);
}

#[test]
fn a_view_stays_within_a_borrowed_handle() {
    let handle = counting().to_handle().unwrap().handle.offset_start(4).offset_end(4 * 20);
    let borrowed =
        Tensor::from_handle(client(), TensorHandle::new(handle, [3], [1], ElemType::from(DType::I32))).unwrap();
    assert_eq!(borrowed.offset(), 0);
    assert_eq!(read(borrowed.view([2], [2], 0)), [1, 3]);
    assert_eq!(read(cubeops::binary(BinaryOp::Mul, &borrowed, 2)), [2, 4, 6]);
    assert_refused!(borrowed.view([4], [1], 0), View);
}

#[test]
fn a_handle_that_overstates_its_size_is_refused() {
    for real in [client().empty(64), counting().to_handle().unwrap().handle] {
        let forged = Handle::from_memory(real.memory.clone(), real.service, real.stream, 1 << 20);
        let tensor = TensorHandle::new(forged, [1 << 18], [1], ElemType::from(DType::I32));
        assert_refused!(Tensor::from_handle(client(), tensor), Option);
    }
}

#[test]
fn refusals() {
    let x = counting();
    assert!(Tensor::from_slice(client(), &[1, 2, 3], [2, 2]).is_err());
    assert!(Tensor::from_bytes(client(), vec![0; 7], DType::F32, [2]).is_err());
    assert_refused!(Tensor::empty(client(), DType::U8, [1; 9]), Shape | TooLarge);
    assert_refused!(Tensor::empty(client(), DType::F64, [usize::MAX, 2]), TooLarge);
    assert_refused!(x.to_vec::<f32>(), TypeMismatch);
    assert_refused!(x.view([25], [1], 0), View);
    assert_refused!(x.view([4], [1], 21), View);
    assert_refused!(x.view([2, 2], [1], 0), View);
    assert_refused!(x.view([3], [1 << 63], 0), View);
    assert_refused!(x.view([2], [1], usize::MAX), View);
    assert_refused!(x.slice(3, 0..1), Axes);
    assert!(x.slice(0, 1..3).is_err());
    assert_refused!(x.permuted(&[0, 1]), Axes);
    assert_refused!(x.broadcast_to([2, 6, 4]), Broadcast);
    assert_refused!(x.broadcast_to([3, 4]), Broadcast);
    assert!(x.reshape([5, 5]).is_err());
    assert!(x.permuted(&[2, 1, 0]).unwrap().reshape([24]).is_err());
}

#[test]
#[cfg(feature = "wgpu")]
fn a_tensor_of_another_client_is_refused() {
    let other = cubeops::testing::another_client(Default::default());
    let (ours, theirs) = (blank(DType::F32, &[4]), Tensor::empty(&other, DType::F32, [4]).unwrap());
    assert_refused!(cubeops::binary(BinaryOp::Add, &ours, &theirs), ForeignTensor);
    assert_refused!(cubeops::copy_into(&ours, &theirs), ForeignTensor);
    assert_refused!(cubeops::sort_pairs(&ours, &theirs, Default::default()), ForeignTensor);
    assert_refused!(Tensor::from_handle(client(), theirs.to_handle().unwrap()), ForeignTensor);
}

#[test]
#[cfg(feature = "wgpu")]
fn a_device_below_the_minimum_is_refused() {
    let limits = wgpu::Limits { max_compute_workgroup_storage_size: 8 << 10, ..Default::default() };
    let refusal = Tensor::empty(&cubeops::testing::another_client(limits), DType::F32, [4]).unwrap_err().to_string();
    assert!(refusal.contains("8192 bytes of shared memory"), "{refusal}");
}

#[test]
fn a_named_device_is_never_replaced_by_another() {
    assert!(cubeops::devices().iter().any(|listed| listed.name == device().name));
    let connect = |name| cubeops::connect(name).map(|_| ());
    for name in ["", "tpu", "cuda:", "vulkan:-1", "gl:one"] {
        assert_refused!(connect(name), DeviceName);
    }
    for name in ["cuda:99", "wgpu:99", "vulkan:99", "metal:99", "dx12:99", "gl:99"] {
        assert_refused!(connect(name), NoDevice | NotLinked);
    }
}

/// An empty `CUDA_PATH` imitates a machine with the driver alone, so the test runs itself again with one.
#[test]
fn cuda_without_its_toolkit_is_passed_over() {
    const CHILD: &str = "CUBEOPS_TEST_WITHOUT_TOOLKIT";
    if std::env::var_os(CHILD).is_some() {
        let refusal = cubeops::connect("cuda").map(|_| ());
        if cubeops::devices().iter().any(|listed| listed.name.starts_with("cuda")) {
            assert!(refusal.unwrap_err().to_string().contains("toolkit"));
        } else {
            assert_refused!(refusal, NoDevice | NotLinked);
        }
        if cubeops::devices().iter().any(|listed| !listed.name.starts_with("cuda")) {
            assert!(!cubeops::find("auto").unwrap().0.name.starts_with("cuda"));
        }
        return;
    }
    let empty = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("cuda_without_its_toolkit").env(CHILD, "1").env("CUDA_PATH", empty.path());
    let output = child.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
