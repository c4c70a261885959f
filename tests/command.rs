//! The `cubeops` command, as a user runs it.

#![cfg(feature = "cli")]

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rstest::rstest;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;

const ADD: &str = r#"{"op": "binary", "kind": "add"}"#;

type Tensors<'a> = [(&'a str, &'a [f32])];
type Metadata<'a> = [(&'a str, &'a str)];

const A: (&str, &[f32]) = ("a", &[1.0, 2.0, 3.0]);
const B: (&str, &[f32]) = ("b", &[10.0, 20.0, 30.0]);
const SUM: (&str, &[f32]) = ("expect.out", &[11.0, 22.0, 33.0]);

/// A safetensors file of flat `f32` tensors.
fn case(tensors: &Tensors<'_>, metadata: &Metadata<'_>) -> Vec<u8> {
    let views = tensors.iter().map(|&(name, values)| {
        (name, TensorView::new(Dtype::F32, vec![values.len()], bytemuck::cast_slice(values)).unwrap())
    });
    let metadata: HashMap<_, _> = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    safetensors::serialize(views, (!metadata.is_empty()).then_some(metadata)).unwrap()
}

fn good_case() -> Vec<u8> {
    case(&[A, B, SUM], &[("op", ADD)])
}

fn add_workload(name: &str) -> Value {
    let input = json!({"dtype": "f32", "shape": [64, 64]});
    json!({"name": name, "op": {"op": "binary", "kind": "add"}, "inputs": {"a": input, "b": input}})
}

/// A folder that the command runs in.
struct Folder(TempDir);

struct Output {
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn rows(&self, name: &str) -> Vec<Value> {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    fn result(&self, file: &str, name: &str) -> Vec<f32> {
        let bytes = fs::read(self.path(file)).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap();
        <f32 as cubeops::Element>::from_bytes(tensors.tensor(name).unwrap().data())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cubeops"));
        let device = std::env::var("CUBEOPS_DEVICE").unwrap_or_else(|_| "auto".to_owned());
        command.args(arguments).env("CUBEOPS_DEVICE", device).current_dir(self.0.path());
        command
    }

    /// Runs the command on one device. It must exit with `code`, and not by a panic.
    fn cubeops(&self, arguments: &[&str], code: i32) -> Output {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text).into_owned());
        assert_eq!(output.status.code(), Some(code), "{stdout}\n{stderr}");
        assert!(!stderr.contains("panicked"), "{stderr}");
        Output { stdout, stderr }
    }
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[test]
fn the_tour_checks_each_family() {
    let stdout = Folder::new().cubeops(&[], 0).stdout;
    assert_holds(&stdout, "GB/s");
    assert_eq!(stdout.lines().filter(|line| line.ends_with(" ok")).count(), 11, "{stdout}");
}

#[test]
fn devices_are_described() {
    let stdout = Folder::new().cubeops(&["devices"], 0).stdout;
    for part in ["compiler", "plane size", "limits", "f32"] {
        assert_holds(&stdout, part);
    }
}

#[rstest]
fn a_missing_device_is_an_error(#[values("abacus", "vulkan:99")] name: &str) {
    assert_holds(&Folder::new().cubeops(&["verify", "--device", name], 1).stderr, name);
}

#[test]
fn the_built_in_set_passes() {
    assert_holds(&Folder::new().cubeops(&["verify"], 0).stdout, " passed, 0 failed, ");
}

#[test]
fn verify_searches_folders_and_honours_metadata() {
    let folder = Folder::new();
    let near: (&str, &[f32]) = ("expect.out", &[11.01, 22.0, 33.0]);
    let buffer: (&str, &[f32]) = ("a", &[0.0, 1.0, 0.0, 2.0, 0.0, 3.0]);
    let view = ("view.a", r#"{"shape": [3], "strides": [2], "offset": 1}"#);
    let xor = ("op", r#"{"op": "binary", "kind": "xor"}"#);
    folder.write("cases/plain.safetensors", good_case());
    folder.write("cases/deep/near.safetensors", case(&[A, B, near], &[("op", ADD), ("atol", "0.1")]));
    folder.write("cases/deep/view.safetensors", case(&[buffer, B, SUM], &[("op", ADD), view]));
    folder.write("cases/refused.safetensors", case(&[A, B], &[xor, ("refused", "true")]));
    folder.write("cases/notes.txt", "not a case");
    assert_eq!(folder.cubeops(&["verify", "cases"], 0).stdout, "4 passed, 0 failed, 0 unsupported\n");
}

/// Only CUDA has `pow` in `f64`.
#[test]
fn verify_names_what_is_unsupported() {
    let op =
        r#"{"op": "map", "outputs": {"out": ["cast", "f32", ["pow", ["cast", "f64", "a"], ["cast", "f64", "a"]]]}}"#;
    let folder = Folder::new();
    folder.write("pow.safetensors", case(&[A, ("expect.out", &[1.0, 4.0, 27.0])], &[("op", op), ("rtol", "1e-6")]));
    let Output { stdout, stderr } = folder.cubeops(&["verify", "pow.safetensors"], 0);
    let lacks = !stderr.lines().any(|line| line.starts_with("on cuda"));
    assert_eq!(stdout, format!("{} passed, 0 failed, {} unsupported\n", u8::from(!lacks), u8::from(lacks)));
    assert_eq!(stderr.contains("\nunsupported: pow.safetensors: "), lacks, "{stderr}");
}

#[test]
fn verify_says_what_is_wrong_with_each_case() {
    let add = ("op", ADD);
    let backward = r#"{"op": "interpolate_backward", "input_shape": [1, 1, 3], "size": [3], "flavour": 1}"#;
    let view = |json: &'static str| case(&[A, B, SUM], &[add, ("view.a", json)]);
    let cases = [
        (case(&[A, B, ("expect.out", &[11.0, 22.0, 34.0])], &[add]), "`out`[2] is 33.0"),
        (case(&[A, B, ("expect.out", &[11.0])], &[add]), "must be f32 [1]"),
        (case(&[A, B, ("expect.sum", &[11.0])], &[add]), "`expect.sum`"),
        (case(&[A, B], &[add]), "nothing to check"),
        (case(&[A, B], &[add, ("refused", "true")]), "must be refused"),
        (case(&[A, SUM], &[add]), "missing operand `b`"),
        (case(&[A, B, ("c", &[0.0]), SUM], &[add]), "unknown operand `c`"),
        (case(&[A, B, SUM], &[]), "no `op`"),
        (case(&[A, B, SUM], &[add, ("rtol", "NaN")]), "`rtol`"),
        (case(&[A, B, SUM], &[add, ("view.c", "{}")]), "`view.c`"),
        (case(&[A, B, SUM], &[("op", r#"{"op": "binary", "kind": "add", "flavour": 1}"#)]), "`flavour`"),
        (case(&[A, B, SUM], &[("op", r#"{"op": "tile4x4", "flavour": 1}"#)]), "`flavour`"),
        (case(&[A, B, SUM], &[("op", backward)]), "`flavour`"),
        (view(r#"{"shape": [3], "strides": [1], "flavour": 1}"#), "`flavour`"),
        (view(r#"{"shape": [3], "strides": [18446744073709551615]}"#), "18446744073709551615"),
        (view(r#"{"shape": [3], "strides": [1], "offset": 18446744073709551615}"#), "18446744073709551615"),
        (view(r#"{"shape": [3], "strides": [-1]}"#), "`view.a`"),
        (view(r#"{"shape": [1099511627776, 1099511627776, 3], "strides": [0, 0, 1]}"#), ""),
    ];
    let folder = Folder::new();
    for (i, (bytes, _)) in cases.iter().enumerate() {
        folder.write(&format!("{i:02}.safetensors"), bytes);
    }
    let stdout = folder.cubeops(&["verify", "."], 1).stdout;
    assert_holds(&stdout, &format!("0 passed, {} failed, 0 unsupported", cases.len()));
    for (line, (_, part)) in stdout.lines().zip(&cases) {
        assert_holds(line, part);
    }
}

#[test]
fn verify_does_not_pass_for_want_of_files() {
    let folder = Folder::new();
    assert_holds(&folder.cubeops(&["verify", "."], 1).stderr, "no .safetensors files");
    assert_holds(&folder.cubeops(&["verify", "missing"], 1).stdout, "1 failed");
}

#[test]
fn every_truncated_file_fails() {
    let (folder, bytes) = (Folder::new(), good_case());
    for len in 0..bytes.len() {
        folder.write(&format!("{len}.safetensors"), &bytes[..len]);
    }
    assert_holds(&folder.cubeops(&["verify", "."], 1).stdout, &format!("0 passed, {} failed", bytes.len()));
}

#[test]
fn mutated_files_are_all_counted() {
    const FILES: usize = 600;
    let view = ("view.a", r#"{"shape": [3], "strides": [1], "offset": 0}"#);
    let (folder, bytes) = (Folder::new(), case(&[A, B, SUM], &[("op", ADD), view]));
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for file in 0..FILES {
        let mut mutated = bytes.clone();
        // A digit often leaves the JSON valid, and so reaches further than any other byte.
        let byte = if rng.random_bool(0.5) { rng.random_range(b'0'..=b'9') } else { rng.random::<u8>() };
        mutated[rng.random_range(0..bytes.len())] = byte;
        folder.write(&format!("{file}.safetensors"), mutated);
    }
    let stdout = folder.cubeops(&["verify", "."], 1).stdout;
    let counts = stdout.lines().last().unwrap().split(' ').filter_map(|word| word.parse::<usize>().ok());
    assert_eq!(counts.sum::<usize>(), FILES);
}

#[test]
fn run_goes_on_after_a_failure() {
    let folder = Folder::new();
    folder.write("bad", case(&[A], &[("op", ADD)]));
    folder.write("good", good_case());
    folder.write("bare", case(&[A, B], &[]));
    let sub = r#"{"op": "binary", "kind": "sub"}"#;
    let stderr = folder.cubeops(&["run", "bad", "good", "bare", "--out-dir", "out", "--op", sub], 1).stderr;
    assert_holds(&stderr, "bad: missing operand `b`");
    assert_eq!(folder.result("out/good", "out"), [11.0, 22.0, 33.0]);
    assert_eq!(folder.result("out/bare", "out"), [-9.0, -18.0, -27.0]);
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 2);
}

#[test]
fn run_keeps_its_inputs() {
    let (folder, bytes) = (Folder::new(), good_case());
    folder.write("one/case", &bytes);
    folder.write("two/case", &bytes);
    let stderr = folder.cubeops(&["run", "one/case", "two/case", "--out-dir", "one/../two"], 1).stderr;
    assert_eq!(stderr.matches("would overwrite the input").count(), 2, "{stderr}");
    assert_eq!(fs::read(folder.path("two/case")).unwrap(), bytes);
}

#[test]
fn run_refuses_a_second_case_of_one_name() {
    let folder = Folder::new();
    folder.write("one/case", good_case());
    folder.write("two/case", case(&[A, ("b", &[0.0])], &[("op", ADD)]));
    assert_holds(&folder.cubeops(&["run", "one/case", "two/case", "--out-dir", "out"], 1).stderr, "same file name");
    assert_eq!(folder.result("out/case", "out"), [11.0, 22.0, 33.0]);
}

#[test]
fn bench_reads_a_windows_file_and_goes_on_after_a_failure() {
    let folder = Folder::new();
    let mut refused = add_workload("refused");
    refused["op"]["kind"] = json!("xor");
    let json = serde_json::to_string_pretty(&json!([refused, add_workload("small")])).unwrap();
    folder.write("workloads.json", format!("\u{feff}{}", json.replace('\n', "\r\n")));

    let output = folder.cubeops(&["bench", "--workloads", "workloads.json", "--json", "times.json"], 1);
    assert_holds(&output.stderr, "error: refused on ");
    assert_holds(&output.stdout, "× floor");
    let rows = folder.rows("times.json");
    assert_eq!(rows.len(), 1);
    assert_eq!(rows[0]["workload"], "small");
    assert_eq!(rows[0]["bytes"], 3 * 4 * 64 * 64);
    for field in ["micros", "floor_micros", "first_call_millis"] {
        assert!(rows[0][field].as_f64().unwrap() > 0.0, "{field}");
    }
}

#[test]
fn bench_times_built_in_workloads_calls_and_permutations() {
    let folder = Folder::new();
    let filters = ["call/", "random", "untile-bias", "unpack", "bilinear-grad", "indices-1m-bitonic", "flat-k1000"];
    let arguments = [&["bench", "--permutations", "2", "--json", "times.json"][..], &filters[..]].concat();
    assert_holds(&folder.cubeops(&arguments, 0).stdout, "over 2 random permutations: median");
    assert_eq!(folder.rows("times.json").len(), 9);
}

#[rstest]
#[case("/inputs/a", "colour", json!(1), "`colour`")]
#[case("/inputs/a", "strides", json!([1]), "`strides`")]
#[case("/inputs/a", "masked", json!(1.5), "`masked`")]
#[case("/inputs/a", "range", json!([5, 0]), "`range`")]
#[case("/inputs/a", "strides", json!([u64::MAX, 1]), "past the limit")]
#[case("/inputs", "c", json!({"dtype": "u8", "shape": []}), "unknown operand `c`")]
#[case("/op", "kind", json!("plus"), "`plus`")]
fn bench_names_a_bad_field(#[case] object: &str, #[case] field: &str, #[case] value: Value, #[case] message: &str) {
    let (folder, mut workload) = (Folder::new(), add_workload("bad"));
    workload.pointer_mut(object).unwrap()[field] = value;
    folder.write("workloads.json", json!([workload]).to_string());
    assert_holds(&folder.cubeops(&["bench", "--workloads", "workloads.json"], 1).stderr, message);
}

#[test]
fn bench_keeps_its_inputs_and_earlier_times() {
    let folder = Folder::new();
    let mut unequal = add_workload("unequal");
    unequal["inputs"]["a"]["shape"] = json!([1_000_000]);
    unequal["inputs"]["b"]["shape"] = json!([2_000_000]);
    folder.write("w.json", json!([unequal]).to_string());
    folder.write("times.json", "earlier");
    assert_holds(&folder.cubeops(&["bench", "--workloads", "w.json", "--json", "./w.json"], 1).stderr, "is an input");
    let output = folder.cubeops(&["bench", "--workloads", "w.json", "--json", "times.json"], 1);
    assert_holds(&output.stderr, "2000000");
    assert_eq!(folder.text("times.json"), "earlier");
}

#[test]
fn bench_times_resizes_of_extreme_scales() {
    let folder = Folder::new();
    let resize = |name: &str, option: &str, value: Value, shape: [usize; 4]| {
        let op = json!({"op": "interpolate", "mode": "bilinear", option: value});
        json!({"name": name, "op": op, "inputs": {"x": {"dtype": "f32", "shape": shape}}})
    };
    let small = resize("small", "scale_factor", json!([0.03125, 0.03125]), [32, 64, 224, 224]);
    folder.write("w.json", json!([small, resize("large", "size", json!([2160, 3840]), [8, 3, 64, 64])]).to_string());
    folder.cubeops(&["bench", "--workloads", "w.json", "--json", "times.json", "--device", "auto"], 0);
    let rows = folder.rows("times.json");
    assert_eq!(rows.len(), 2);
    // The input alone is a power of two when it has been shrunk.
    assert!(!rows[0]["bytes"].as_u64().unwrap().is_power_of_two(), "{}", rows[0]);
}

#[test]
fn devices_count_on_both_sides_of_the_command() {
    assert_holds(&Folder::new().cubeops(&["--device", "abacus", "devices", "--device", "auto"], 1).stderr, "abacus");
}

#[test]
fn bench_refuses_a_filter_that_selects_nothing() {
    assert_holds(&Folder::new().cubeops(&["bench", "nonesuch"], 1).stderr, "nonesuch");
}

#[test]
fn bench_warns_of_a_filter_that_adds_nothing() {
    let output = Folder::new().cubeops(&["bench", "--list", "add-f32", "nonesuch"], 0);
    assert_eq!(output.stdout, "binary/add-f32\n");
    assert_eq!(output.stderr, "warning: no workload's name holds \"nonesuch\"\n");
}

#[test]
fn bench_renders_earlier_times_and_escapes_names() {
    let (folder, name) = (Folder::new(), "a|b <c> & d\ne");
    let ours = json!([{"workload": name, "device": "gpu:0", "micros": 150, "bytes": 300_000, "floor_micros": 100}]);
    folder.write("ours.json", ours.to_string());
    folder.write("peer.json", json!([{"workload": name, "device": "Peer", "micros": 400}]).to_string());
    let arguments = ["bench", "--from", "ours.json", "--peers", "peer.json", "--markdown", "t.md", "--chart", "c.svg"];
    let stdout = folder.cubeops(&arguments, 0).stdout;

    assert_eq!(stdout, folder.text("t.md"));
    let row: Vec<&str> = stdout.lines().nth(2).unwrap().split(" | ").map(str::trim).collect();
    assert_eq!(row, [r"| a\|b \<c\> \& d e", "150", "2.00", "1.50", "400 |"]);
    let chart = folder.text("c.svg");
    for part in ["a|b &lt;c&gt; &amp; d e", "cubeops, gpu:0", "Peer"] {
        assert_holds(&chart, part);
    }
}

#[test]
fn bench_warns_of_a_peer_that_matches_no_workload() {
    let folder = Folder::new();
    let ours = json!([{"workload": "add", "device": "gpu:0", "micros": 150, "bytes": 300_000, "floor_micros": 100}]);
    let peers = [("add", "Near"), ("sub", "Near"), ("sub", "Far")]
        .map(|(workload, device)| json!({"workload": workload, "device": device, "micros": 400}));
    folder.write("ours.json", ours.to_string());
    folder.write("peers.json", format!("\u{feff}{}", json!(peers)));
    let output = folder.cubeops(&["bench", "--from", "ours.json", "--peers", "peers.json"], 0);
    assert_holds(&output.stdout, "Near");
    assert_eq!(output.stderr.trim(), r#"warning: the peer "Far" has no time for any of these workloads"#);
}

#[test]
fn bench_keeps_two_files_of_one_device_name_apart() {
    let folder = Folder::new();
    let row = |workload, adapter, micros| json!({"workload": workload, "device": "vulkan:0", "adapter": adapter, "micros": micros});
    folder.write("desk.json", json!([row("a", "Card", 111.0)]).to_string());
    folder.write("more.json", json!([row("b", "Card", 222.0)]).to_string());
    folder.write("again.json", json!([row("a", "Card", 333.0), row("a", "Card", 444.0)]).to_string());
    folder.write("laptop.json", json!([row("c", "Chip", 555.0)]).to_string());
    let files = ["desk.json", "more.json", "again.json", "laptop.json"];
    let table = folder.cubeops(&[&["bench", "--json", "all.json", "--from"], &files[..]].concat(), 0).stdout;
    ["111", "222", "333", "444", "555"].iter().for_each(|time| assert_holds(&table, time));
    let devices: Vec<Value> = folder.rows("all.json").iter().map(|row| row["device"].clone()).collect();
    assert_eq!(devices, ["vulkan:0", "vulkan:0", "vulkan:0 (again)", "vulkan:0 (again, 2)", "vulkan:0 (laptop)"]);
}

#[test]
fn bench_saves_its_times_when_nobody_reads_its_output() {
    let folder = Folder::new();
    folder.write("mine.json", json!([add_workload("add")]).to_string());
    let mut command = folder.command(&["bench", "--workloads", "mine.json", "--json", "times.json"]);
    let [stdout, stderr] = [(); 2].map(|()| Stdio::from(std::io::pipe().unwrap().1));
    assert_eq!(command.stdout(stdout).stderr(stderr).status().unwrap().code(), Some(1));
    assert_eq!(folder.rows("times.json").len(), 1);
}

#[rstest]
#[case::no_folder(&["--json", "absent/times.json"], "cannot write")]
#[case::a_folder(&["--chart", "."], "cannot write")]
#[case::repeated(&["--json", "out", "--markdown", "./out"], "another output")]
#[case::hard_link(&["--json", "link.json"], "is an input")]
fn bench_refuses_a_bad_output_before_it_measures(#[case] outputs: &[&str], #[case] message: &str) {
    let folder = Folder::new();
    folder.write("mine.json", json!([add_workload("add")]).to_string());
    fs::hard_link(folder.path("mine.json"), folder.path("link.json")).unwrap();
    let stderr = folder.cubeops(&[&["bench", "--workloads", "mine.json"], outputs].concat(), 1).stderr;
    assert_holds(&stderr, message);
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_eq!(folder.rows("mine.json"), [add_workload("add")]);
    assert!(!folder.path("out").exists());
}

/// wgpu has no `pow` in `f64`, and only a software adapter shrinks anything.
#[test]
fn bench_skips_what_is_unsupported_and_marks_only_what_it_shrank() {
    let folder = Folder::new();
    let workload = |name, kind, dtype, len: usize| {
        let input = json!({"dtype": dtype, "shape": [len]});
        json!({"name": name, "op": {"op": "binary", "kind": kind}, "inputs": {"a": input, "b": input}})
    };
    let workloads = [workload("pow", "pow", "f64", 8), add_workload("small"), workload("large", "add", "f32", 1 << 20)];
    folder.write("mine.json", json!(workloads).to_string());
    let stderr = folder.cubeops(&["bench", "--workloads", "mine.json", "--json", "times.json"], 0).stderr;
    let rows = folder.rows("times.json");
    let [.., small, large] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!(rows.len() == 2, stderr.contains("unsupported: pow"), "{stderr}");
    assert_eq!((&small["shrunk"], &large["shrunk"]), (&json!(false), &json!(large["bytes"] != 12 << 20)));
}

#[test]
fn run_leaves_no_old_result_of_a_case_that_fails() {
    let folder = Folder::new();
    folder.write("case.safetensors", good_case());
    folder.cubeops(&["run", "case.safetensors", "--out-dir", "out"], 0);
    folder.write("case.safetensors", case(&[A], &[("op", ADD)]));
    folder.cubeops(&["run", "case.safetensors", "--out-dir", "out"], 1);
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 0);

    folder.cubeops(&["run", "mistyped/case.safetensors", "--out-dir", "."], 1);
    assert!(folder.path("case.safetensors").exists());
}

/// The file is sparse, and larger than the machine's memory.
#[test]
fn a_case_past_the_devices_limit_is_refused_by_its_header() {
    let (folder, len) = (Folder::new(), 1u64 << 38);
    let tensor = json!({"dtype": "U8", "shape": [len], "data_offsets": [0, len]});
    let header = json!({"__metadata__": {"op": r#"{"op": "sort"}"#}, "x": tensor}).to_string();
    folder.write("huge.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
    let file = fs::File::options().write(true).open(folder.path("huge.safetensors")).unwrap();
    file.set_len(8 + header.len() as u64 + len).unwrap();
    assert_holds(&folder.cubeops(&["verify", "huge.safetensors"], 1).stdout, "past the limit");
    assert_holds(&folder.cubeops(&["run", "huge.safetensors", "--out-dir", "out"], 1).stderr, "past the limit");
}

#[test]
fn bench_compares_files_by_adapter() {
    let folder = Folder::new();
    let row = |workload, adapter, micros, bytes| json!({"workload": workload, "device": "vulkan:0", "adapter": adapter, "micros": micros, "bytes": bytes});
    folder.write("desk.json", json!([row("a", "Card", 100.0, 8), row("b", "Card", 100.0, 8)]).to_string());
    folder.write("laptop.json", json!([row("a", "Chip", 250.0, 8), row("b", "Chip", 50.0, 2)]).to_string());
    let table = folder.cubeops(&["bench", "--from", "desk.json", "laptop.json"], 0).stdout;
    let cells = |line: usize| Vec::from_iter(table.lines().nth(line).unwrap().split('|').map(str::trim));
    assert_eq!([cells(0)[2], cells(0)[5], cells(0)[8]], ["Card, vulkan:0 µs", "Chip, vulkan:0 (laptop) µs", "÷ first"]);
    assert_eq!([cells(2)[8], cells(3)[8]], ["2.50", ""]);
}

#[test]
fn bench_lists_workloads_without_a_device() {
    let listed = Folder::new().cubeops(&["bench", "--list", "add-f32", "call/t", "--device", "abacus"], 0).stdout;
    assert_eq!(listed, "binary/add-f32\ncall/tiny\n");
}

#[test]
fn verify_takes_all_the_devices_that_json_lists() {
    let folder = Folder::new();
    folder.write("good", good_case());
    let listed = folder.cubeops(&["devices", "--json", "--device", "all"], 0).stdout;
    let devices: Vec<Value> = serde_json::from_str(&listed).unwrap();
    assert!(devices[0]["types"].as_array().unwrap().contains(&json!("f32")));
    let lines = folder.cubeops(&["verify", "good", "--device", "all"], 0).stdout;
    assert_eq!(lines.lines().count(), devices.len());
    for (line, device) in lines.lines().zip(&devices) {
        let label = if devices.len() > 1 { format!("{}: ", device["name"].as_str().unwrap()) } else { String::new() };
        assert_eq!(line, label + "1 passed, 0 failed, 0 unsupported");
    }
}
