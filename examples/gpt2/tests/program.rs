//! Runs the program on the device that `CUBEOPS_DEVICE` names. The first run downloads distilgpt2.

use std::fs;
use std::process::{Command, Output, Stdio};

fn gpt2(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
    command.args(args);
    command
}

#[track_caller]
fn assert_refused(args: &[&str], reason: &str) {
    let Output { status, stderr, .. } = gpt2(args).output().unwrap();
    let message = String::from_utf8_lossy(&stderr);
    assert!(status.code() == Some(1) && message.contains(reason), "{status}: {message}");
}

#[test]
fn greedy_tokens_equal_those_of_transformers() {
    // From `generate(do_sample=False)` of transformers 5.27.1, for distilbert/distilgpt2 in f32:
    // " the first was a man named John Glenn. Glenn was the first man to land on the Moon."
    let expected = "262 717 373 257 582 3706 1757 17551 13 17551 373 262 717 582 284 1956 319 262 6869 13\n";
    let prompt = "In 1969, two astronauts landed on the Moon, and";
    for warm_up in [&[][..], &["--warm-up", "1"]] {
        let mut command = gpt2(&[prompt, "--temperature", "0", "--tokens", "20", "--ids"]);
        let Output { status, stdout, .. } = command.args(warm_up).stderr(Stdio::inherit()).output().unwrap();
        assert!(status.success(), "{status}");
        assert_eq!(str::from_utf8(&stdout), Ok(expected));
    }
}

#[test]
fn a_folder_without_a_gpt2_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let args = ["Hello", "--model", folder.path().to_str().unwrap()];
    assert_refused(&args, "cannot read");
    for (config, reason) in [
        ("<html>", "cannot use config.json"),
        (r#"{"model_type": "bert"}"#, "no GPT-2"),
        (r#"{"model_type": "gpt2", "tie_word_embeddings": false}"#, "tie_word_embeddings is false"),
    ] {
        fs::write(folder.path().join("config.json"), config).unwrap();
        assert_refused(&args, reason);
    }
    assert_refused(&["Hello", "--model", folder.path().join("absent").to_str().unwrap()], "neither a folder nor");
}
