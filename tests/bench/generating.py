"""Transformers beside hand-written graphs: SmolLM2 beside onnxruntime-genai's builder, and MiniLM beside ONNX Runtime's
optimizer. Every time is CPU time on one thread, and every ratio is of turns that were taken side by side.
"""

import functools
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime as ort
import onnxruntime_genai as genai
import torch
import transformers

import opdock
from bench.timing import Figures, command
from oracle.foreign import foreign_model
from oracle.models.captures import captured

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SHORT, _LONG = 50, 1000
_TOKEN_TURNS, _PROMPT_TURNS = 30, 3
# The text is the Python reference's prose on these topics.
_TOPICS, _TEXT_TOKENS = ("execmodel", "objects", "exceptions", "import"), 384
_OPTIONS = {"default": {}, "contrib": {"contrib": True}, "opset 23": {"opset": 23}}

# For each case, the times of one model's turns.
Turns = Iterator[tuple[str, float]]


def measure(chosen: list[str], folder: Path) -> Figures:
    """Measures the chosen rows, or all."""
    rows = {
        "float32": functools.partial(_against_builder, None),
        "int4": functools.partial(_against_builder, "int4"),
        "export": _exports,
        "minilm": _minilm,
    }
    figures: Figures = {}
    for name in chosen or rows:
        (folder / name).mkdir(exist_ok=True)
        figures |= (measured := rows[name](folder / name))
        print(measured, flush=True)
    return figures


def _seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def _in_turns(models: dict[str, Callable[[], Turns]]) -> Figures:
    """Returns each model's time in each case, as a multiple of the first's, whose own is in milliseconds.

    Where the weights land in memory moves the time, so the models are loaded in both orders.
    """
    first, orders = next(iter(models)), []
    for order in (list(models), list(models)[::-1]):
        times: dict[str, dict[str, list[float]]] = {who: defaultdict(list) for who in models}
        for turn in zip(*(models[who]() for who in order), strict=True):
            for who, (case, seconds) in zip(order, turn, strict=True):
                times[who][case].append(seconds)
        orders.append(times)

    def figure(who: str, case: str) -> float:
        each = (np.divide(t[who][case], 1e-3 if who == first else t[first][case]) for t in orders)
        return statistics.geometric_mean(map(statistics.median, each))

    return {who: {case: figure(who, case) for case in orders[0][who]} for who in models}


@functools.cache
def _reference() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)


def _against_builder(weights: str | None, folder: Path) -> Figures:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM, "-e", "cpu"]
    options = ["-p", weights or "fp32", "-o", folder / "builder", "-c", folder / "cache"]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True, capture_output=True)
    opdock.export_llm(_reference(), folder / "opdock", weights)
    return _compare_folders(weights, folder)


def _compare_folders(weights: str | None, folder: Path) -> Figures:
    figures = _in_turns({who: functools.partial(_generating, folder / who) for who in ("builder", "opdock")})
    for who, row in figures.items():
        row["MB"] = sum(path.stat().st_size for path in (folder / who).glob("model.onnx*")) / 1e6
        if weights:
            row["KL"] = _divergence(_load(folder / who))
    return {f"SmolLM2 {weights or 'float32'}, {who}": row for who, row in figures.items()}


def _load(folder: Path) -> Any:
    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    return genai.Model(config)


def _generator(model: Any) -> Any:
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=2 * _LONG)
    return genai.Generator(model, parameters)


def _generating(folder: Path) -> Turns:
    model, tokens = _load(folder), np.arange(100, 100 + 2 * _LONG, dtype=np.int32)
    for length, prompts in ((_SHORT, 1), (_LONG, _PROMPT_TURNS)):
        for _ in range(prompts):
            generator = _generator(model)
            seconds = _seconds(generator.append_tokens, tokens[:length])
            if length == _LONG:
                yield "prompt", seconds
        for at in range(length, length + _TOKEN_TURNS):
            yield f"token at {length}", _seconds(generator.append_tokens, tokens[at : at + 1])


def _divergence(model: Any) -> float:
    """Returns the mean KL divergence of the next token from PyTorch's float32 model."""
    tokenizer, divergences = transformers.AutoTokenizer.from_pretrained(SMOLLM), []
    for topic in _TOPICS:
        tokens, generator = tokenizer.encode(" ".join(topics[topic].split()))[:_TEXT_TOKENS], _generator(model)
        with torch.no_grad():
            reference = _reference()(torch.tensor([tokens])).logits[0].log_softmax(1)
        for token, want in zip(tokens, reference, strict=True):
            generator.append_tokens(np.array([token], np.int32))
            got = torch.tensor(generator.get_logits()).flatten().log_softmax(0)
            divergences.append(float((want.exp() * (want - got)).sum()))
    return statistics.mean(divergences)


def _session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _exports(folder: Path) -> Figures:
    """SmolLM2 as `export` writes it, with a cache that grows and the logits of every token."""
    ids, cache = torch.ones(2, 8, dtype=torch.int64), transformers.DynamicCache()
    with torch.no_grad():
        _reference()(ids[:, :5], past_key_values=cache)
    kwargs = dict(attention_mask=ids, past_key_values=cache)
    shapes = dict(input_ids={0: "B", 1: "S"}, attention_mask={0: "B", 1: "T"}, past_key_values={0: "B", 2: "P"})
    for name, options in _OPTIONS.items():
        path = folder / f"{name}.onnx"
        opdock.export(_reference(), ids[:, 5:], path, kwargs=kwargs, dynamic_shapes=shapes, **options)
    return _compare_exports(folder)


def _compare_exports(folder: Path) -> Figures:
    figures = _in_turns({name: functools.partial(_stepping, folder / f"{name}.onnx") for name in _OPTIONS})
    return {f"SmolLM2 export, {name}": row for name, row in figures.items()}


def _stepping(path: Path) -> Turns:
    session = _session(path)
    cases = [(f"token at {past}", 1, past, _TOKEN_TURNS) for past in (_SHORT, _LONG)]
    for case, new, past, turns in [*cases, ("prompt", _LONG, 0, _PROMPT_TURNS)]:
        feeds = {"input_ids": np.arange(100, 100 + new)[None], "attention_mask": np.ones((1, past + new), np.int64)}
        for port in session.get_inputs()[2:]:
            feeds[port.name] = np.random.default_rng(0).random((1, port.shape[1], past, port.shape[3]), np.float32)
        for _ in range(turns):
            yield case, _seconds(session.run, None, feeds)


def _minilm(folder: Path) -> Figures:
    """The optimizer's file is made from the published one, and so is the one that is converted."""
    files = {"optimizer": foreign_model("minilm-optimized")}
    source = captured("pretrained_minilm")
    for name, arguments in {
        "export": ("export", source),
        "export, contrib": ("export", source, "--contrib"),
        "export, opset 23": ("export", source, "--opset", 23),
        "convert, contrib": ("convert", foreign_model("minilm-published"), "--target", "onnxruntime"),
    }.items():
        files[name] = folder / f"{len(files)}.onnx"
        command(*arguments, "-o", files[name])
    figures = _in_turns({name: functools.partial(_encoding, path) for name, path in files.items()})
    return {f"MiniLM, {name}": row for name, row in figures.items()}


def _encoding(path: Path) -> Turns:
    session = _session(path)
    for batch, length, turns in ((1, 16, 60), (1, 128, 30), (8, 128, 7)):
        values = zip(session.get_inputs(), (7, 1, 0), strict=False)  # token ids, mask and token types
        feeds = {port.name: np.full((batch, length), x, port.type[7:-1]) for port, x in values}
        for _ in range(turns):
            yield f"{batch} x {length}", _seconds(session.run, None, feeds)
