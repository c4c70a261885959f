#!/usr/bin/env python3
"""Checks the gpt2 program's greedy tokens against those of transformers, and on CUDA times both.

compare.py target/release/gpt2 --device vulkan
compare.py target/release/gpt2 --device cuda vulkan --model /tmp/seeded --seeded tokenizer.json
"""

import argparse
import inspect
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

PROMPTS = [
    "The meaning of life is",
    "In 1969, two astronauts landed on the Moon, and",
    "Q: Why is the sky blue?\nA: Because",
    "She ate crème brûlée in 東京 🦀, and then she said that",
    "A",
]
CHECKED_TOKENS = 32
TIMED_TOKENS = 256
WARM_UP_MILLIS = 700
DTYPES = {"f32": torch.float32, "f16": torch.float16}


@dataclass(frozen=True)
class Run:
    """Generated tokens, and how many came in a second."""

    ids: list[int]
    rate: float


def write_seeded(folder: Path, tokenizer: Path) -> None:
    """Writes a model of distilgpt2's shapes, with no end-of-text token, whose greedy text is varied."""
    config = GPT2Config(n_layer=6, eos_token_id=None)
    rng, width = np.random.default_rng(0), config.n_embd
    tensors = {}

    def draw(name: str, shape: tuple[int, ...], deviation: float, mean: float = 0.0) -> None:
        tensors[f"transformer.{name}"] = rng.standard_normal(shape, dtype=np.float32) * deviation + mean

    def norm(name: str) -> None:
        draw(f"{name}.weight", (width,), 0.2, mean=1.0)
        draw(f"{name}.bias", (width,), 0.1)

    def linear(name: str, inputs: int, outputs: int, gain: float) -> None:
        draw(f"{name}.weight", (inputs, outputs), gain / inputs**0.5)
        draw(f"{name}.bias", (outputs,), 0.1)

    # The output shares this embedding. If it were large beside the rest, each token would predict itself.
    draw("wte.weight", (config.vocab_size, width), 0.1)
    draw("wpe.weight", (config.n_positions, width), 0.3)
    for layer in range(config.n_layer):
        norm(f"h.{layer}.ln_1")
        linear(f"h.{layer}.attn.c_attn", width, 3 * width, 1.5)
        linear(f"h.{layer}.attn.c_proj", width, width, 0.3)
        norm(f"h.{layer}.ln_2")
        linear(f"h.{layer}.mlp.c_fc", width, 4 * width, 1.0)
        linear(f"h.{layer}.mlp.c_proj", 4 * width, width, 1.0)
    norm("ln_f")

    if (folder / "model.safetensors").exists():
        sys.exit(f"{folder} already holds a model: name a new folder, or leave out --seeded")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_bytes(tokenizer.read_bytes())
    config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def run_ours(program: str, model: str, device: str, dtype: str, prompt: str, tokens: int, warm_up: int = 0) -> Run:
    options = ["--model", model, "--device", device, "--dtype", dtype, "--tokens", str(tokens)]
    command = [program, *options, "--warm-up", str(warm_up), "--temperature", "0", "--ids", "--", prompt]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    rate = re.search(r"([\d.]+) tokens/s", done.stderr)
    if done.returncode != 0 or rate is None:
        sys.exit(f"{command} failed with status {done.returncode}:\n{done.stderr}")
    return Run([int(word) for word in done.stdout.split()], float(rate[1]))


def greedy(model: Any, prompt: list[int]) -> list[int]:
    """What transformers generates, less any end-of-text token."""
    ids = torch.tensor([prompt])
    mask = torch.ones_like(ids)
    out = model.generate(ids, attention_mask=mask, do_sample=False, max_new_tokens=CHECKED_TOKENS, pad_token_id=0)
    return [token for token in out[0, len(prompt) :].tolist() if token != model.config.eos_token_id]


def timed(prefill: Callable[[], object], generate: Callable[[], torch.Tensor]) -> Run:
    """The second of two runs. As in our program, the clock starts before the prompt's last token is fed."""
    for _ in range(2):
        prefill()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        started = time.perf_counter()
        ids = generate().tolist()
        seconds = time.perf_counter() - started
    return Run(ids, len(ids) / seconds)


def run_eager(model: Any, prompt: list[int], tokens: int) -> Run:
    """The model of transformers, with its own cache. Tokens stay on the device until the end."""
    ids = torch.tensor([prompt], device=model.device)
    # The name depends on the release.
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    options: dict[str, object] = {"use_cache": True}

    def prefill() -> None:
        options[keyword] = transformers.DynamicCache(config=model.config)
        model(ids[:, :-1], **options)

    def generate() -> torch.Tensor:
        text = [ids[:, -1:]]
        for _ in range(tokens):
            text.append(model(text[-1], **options).logits.argmax(-1))
        return torch.cat(text[1:]).flatten()

    return timed(prefill, generate)


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """A CUDA graph of a step, which is first taken once."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def run_graph(model: Any, prompt: list[int], tokens: int) -> Run:
    """The same layers over a static cache, as one graph a token."""
    body, config, device = model.transformer, model.config, model.device
    heads, head_width = config.n_head, config.n_embd // config.n_head
    # Fused attention wants the rows of its mask in multiples of 16.
    length = -(-(len(prompt) + tokens) // 16) * 16
    text = torch.tensor(prompt + [0] * (length - len(prompt)), device=device)
    position = torch.zeros(1, dtype=torch.long, device=device)
    caches = torch.zeros(config.n_layer, 2, 1, heads, length, head_width, dtype=model.dtype, device=device)
    masks = torch.full((length, length), -torch.inf, dtype=model.dtype, device=device).triu(1)

    def step() -> None:
        x = body.wte(text.index_select(0, position)) + body.wpe(position)
        mask = masks.index_select(0, position).view(1, 1, 1, length)
        for block, cache in zip(body.h, caches, strict=True):
            qkv = block.attn.c_attn(block.ln_1(x)).view(3, 1, heads, 1, head_width)
            cache.index_copy_(3, position, qkv[1:])
            attended = functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], attn_mask=mask)
            x = x + block.attn.c_proj(attended.reshape(1, -1))
            x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))
        best = model.lm_head(body.ln_f(x)).argmax(-1)
        position.add_(1)
        text.index_copy_(0, position, torch.where(position < len(prompt), text.index_select(0, position), best))

    replay = capture(step)

    def prefill() -> None:
        position.zero_()
        for _ in prompt[1:]:
            replay()

    def generate() -> torch.Tensor:
        for _ in range(tokens):
            replay()
        return text[len(prompt) : len(prompt) + tokens]

    return timed(prefill, generate)


def check(args: argparse.Namespace, model: Any, prompts: list[list[int]]) -> bool:
    """Prints a line for each device and prompt, and says whether all agree."""
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        runs = {
            (device, prompt): pool.submit(run_ours, args.program, args.model, device, "f32", prompt, CHECKED_TOKENS)
            for device in args.device
            for prompt in PROMPTS
        }
        expected = {prompt: greedy(model, ids) for prompt, ids in zip(PROMPTS, prompts, strict=True)}
        agree = True
        for (device, prompt), run in runs.items():
            ours, theirs = run.result().ids, expected[prompt]
            if ours == theirs:
                print(f"{device}: equal, {len(ours)} tokens of {len(set(ours))} kinds, after {prompt!r}", flush=True)
            else:
                print(f"{device}: DIFFERENT after {prompt!r}\n  ours:   {ours}\n  theirs: {theirs}", flush=True)
                agree = False
    return agree


def print_rates(args: argparse.Namespace, model: Any, prompt: list[int]) -> None:
    """Prints a Markdown table, a row at a time. It leaves the model in f16."""
    print(f"\n| Type | Program | Tokens a second | First tokens of {TIMED_TOKENS} that equal eager's |")
    print("|---|---|--:|--:|")

    def row(name: str, program: str, run: Run, eager: Run) -> None:
        same = next((at for at, (a, b) in enumerate(zip(run.ids, eager.ids)) if a != b), len(run.ids))
        print(f"| `{name}` | {program} | {run.rate:,.0f} | {same} |", flush=True)

    for name, dtype in DTYPES.items():
        model.to(dtype)
        eager = run_eager(model, prompt, TIMED_TOKENS)
        for device in args.device:
            ours = run_ours(args.program, args.model, device, name, PROMPTS[0], TIMED_TOKENS, WARM_UP_MILLIS)
            row(name, f"cubeops, {device}", ours, eager)
        row(name, "PyTorch, eager", eager, eager)
        row(name, "PyTorch, CUDA graph", run_graph(model, prompt, TIMED_TOKENS), eager)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the built gpt2")
    parser.add_argument("--device", nargs="+", default=["auto"], help="with cuda among them, all are timed too")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--seeded", type=Path, metavar="TOKENIZER", help="first write seeded weights to --model")
    args = parser.parse_args()
    if shutil.which(args.program) is None:
        parser.error(f"{args.program} is not a program")
    if args.seeded:
        if args.model == parser.get_default("model"):
            parser.error("--seeded needs a folder in --model")
        write_seeded(Path(args.model), args.seeded)

    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    model: Any = GPT2LMHeadModel.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(args.model)
    prompts = [tokenizer(prompt)["input_ids"] for prompt in PROMPTS]
    agree = check(args, model, prompts)

    if cuda := next((device for device in args.device if device.startswith("cuda")), None):
        torch.cuda.set_device(int(cuda.partition(":")[2] or 0))
        print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
        print_rates(args, model.cuda(), prompts[0])
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
