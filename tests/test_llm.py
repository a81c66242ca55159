"""Hugging Face models with their caches: `export` as they are, and `export_llm` for onnxruntime-genai."""

import json
import warnings
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch.export import Dim

from oracle.marks import slow_except
from oracle.models.catalog import NAMED
from oracle.models.decoders import DECODERS, SHARED, UNFUSED, decoder, generated, greedy
from oracle.runtime import Session

QUICK = {"llama", "gemma2", "gpt2", "gpt_oss", "bloom", "deepseek_v3", "lfm2"}
PROMPT, SHORT, PAD = [5, 9, 33, 71, 12, 90, 44], [17, 6, 101], 0
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, CACHE = {0: "batch", 1: "new"}, {0: "batch", 2: "past"}


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-4 * np.abs(want).max())


def assert_generates(folder, model, prompts, count=10):
    """Holds each row to what PyTorch gives for its tokens alone, up to its end."""
    pad = json.loads((folder / "genai_config.json").read_text())["model"]["pad_token_id"]
    padded = [prompt + [pad] * (max(map(len, prompts)) - len(prompt)) for prompt in prompts]
    tokens, logits = generated(folder, padded, count)
    for row, prompt in enumerate(prompts):
        want, want_logits = greedy(model, prompt, count)
        length = want.index(model.config.eos_token_id) + 1 if model.config.eos_token_id in want else count
        assert tokens[row, :length].tolist() == want[:length]
        assert_close(logits[row, :length, : model.config.vocab_size], want_logits[:length])


@pytest.mark.parametrize("name", slow_except(QUICK, DECODERS))
def test_a_decoder_generates(name, client, tmp_path):
    model = decoder(name)
    with warnings.catch_warnings(record=True, action="always") as remarks:
        result = client.export_llm(model, tmp_path)
    assert (result.shared_cache, bool(result.unfused)) == (name in SHARED, name in UNFUSED)
    remarks = "\n".join(str(each.message) for each in remarks if each.category is client.OpdockWarning)
    assert ("stays unfused" in remarks, "cache is copied" in remarks or not remarks) == (
        name in UNFUSED,
        name != "lfm2",
    )
    if name not in UNFUSED:
        ops = [node.op_type for node in onnx.load(tmp_path / "model.onnx", load_external_data=False).graph.node]
        assert ops.count("GroupQueryAttention") == 2
    assert_generates(tmp_path, model, [PROMPT])
    assert_generates(tmp_path, model, [SHORT, PROMPT], count=4)


def test_all_logits_from_a_model_that_is_left_as_it_is(client, tmp_path):
    model = decoder("llama").to(torch.bfloat16).train()
    result = client.export_llm(model, tmp_path / "new" / "folder", all_logits=True, verify=True)
    assert model.training and model.dtype == torch.bfloat16 and result.divergence < 1e-8
    assert {path.suffix for path in result.folder.iterdir()} == {".onnx", ".data", ".json"}
    ids, empty = np.array([[PAD, PAD, *SHORT]]), np.zeros((1, 2, 0, 32), np.float32)
    logits = Session(result.folder / "model.onnx").run([ids, (ids != PAD).astype(np.int64), *[empty] * 4])[0]
    assert_close(logits[:, 2:], model.float()(torch.tensor([SHORT])).logits.detach().numpy())


def test_a_saved_model_with_its_tokenizer_and_narrow_weights(client, tmp_path):
    import tokenizers

    model, words = decoder("llama", tie_word_embeddings=True), ["?", "The", "river", "rises", "in", "the"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for part in (model, transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)):
        part.save_pretrained(tmp_path / "saved")
    with pytest.warns(client.OpdockWarning, match="mean KL divergence"):
        result = client.export_llm(tmp_path / "saved", tmp_path / "out", "int8", verify=True)
    assert 1e-8 < result.divergence < 0.02 and (tmp_path / "out" / "tokenizer.json").exists()
    assert json.loads((tmp_path / "out" / "genai_config.json").read_text())["search"]["past_present_share_buffer"]

    # The folder that the model came from keeps its files, and an earlier model goes with its data.
    own = tmp_path / "saved" / "tokenizer_config.json"
    own.write_text(text := json.dumps(json.loads(own.read_text())))
    for file in (tmp_path / "out").glob("model.onnx*"):
        file.rename(tmp_path / "saved" / file.name)
    client.export_llm(tmp_path / "saved", tmp_path / "saved")
    assert own.read_text() == text and len(list((tmp_path / "saved").glob("*.data"))) == 1


def test_a_failure_keeps_the_folder(client, tmp_path, monkeypatch):
    client.export_llm(decoder("gpt2"), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def export_only_once(*args, **options):
        monkeypatch.setattr("opdock._llm.export", mock.Mock(side_effect=KeyboardInterrupt))
        return client.export(*args, **options)

    monkeypatch.setattr("opdock._llm.export", export_only_once)
    with pytest.raises(KeyboardInterrupt):
        client.export_llm(decoder("bloom"), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_verify_sees_a_cache_that_changes_the_results(client, tmp_path):
    model = decoder("gpt2")

    def disturb(module, args, kwargs, result):
        result.last_hidden_state = result.last_hidden_state * (2 if kwargs.get("use_cache") else 1)

    model.transformer.register_forward_hook(disturb, with_kwargs=True)
    with pytest.raises(client.VerificationError, match="generated token 0"):
        client.export_llm(model, tmp_path, verify=True)


def test_what_is_no_decoder_is_refused(client, tmp_path):
    with pytest.raises(client.OpdockError, match="language-model head, and got a LlamaModel"):
        client.export_llm(decoder("llama").model, tmp_path / "out")
    with pytest.raises(client.OpdockError, match="cannot load"):
        client.export_llm(tmp_path, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.conformance
def test_a_loop_over_the_tokens_is_refused(client, tmp_path):
    model = transformers.MambaForCausalLM(transformers.MambaConfig(vocab_size=128, hidden_size=32, num_hidden_layers=1))
    with pytest.raises(client.OpdockError, match="only one number of tokens"):
        client.export_llm(model, tmp_path)
    assert not list(tmp_path.iterdir())


def run(result, **feeds):
    session = Session(result.path)
    return dict(
        zip(result.outputs, session.run([np.asarray(feeds[name]) for name in session.input_names]), strict=True)
    )


def as_past(outputs):
    return {name.replace("present", "past_key_values"): x for name, x in outputs.items()}


@pytest.mark.parametrize("by_name", [True, False])
@torch.no_grad()
def test_export_takes_a_dynamic_cache(by_name, client, tmp_path):
    model, ids, cache = decoder("mistral"), torch.randint(3, 128, (2, 9)), transformers.DynamicCache()
    model(ids[:, :5], past_key_values=cache)
    names = [f"past_key_values.{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    axes = {"input_ids": ROWS, "attention_mask": {0: "batch", 1: "all"}}
    shapes = dict(dynamic_axes=axes | dict.fromkeys(names, CACHE))
    if not by_name:
        shapes = dict(dynamic_shapes=axes | {"past_key_values": ("batch", None, "past", None)})
    kwargs = dict(attention_mask=torch.ones_like(ids), past_key_values=cache, use_cache=True)
    result = client.export(
        model, ids[:, 5:], tmp_path / "m.onnx", kwargs=kwargs, contrib=by_name, verify=True, **shapes
    )
    assert list(result.inputs) == [*axes, *names] and cache.get_seq_length() == 5
    assert list(as_past(result.outputs)) == ["logits", *names]
    assert "model.embed_tokens.weight" in {tensor.name for tensor in onnx.load(result.path).graph.initializer}

    mask, past = torch.ones_like(ids), dict.fromkeys(names, np.zeros((2, 2, 0, 16), np.float32))
    mask[0, :3] = 0
    want = model(ids, mask).logits
    for start, end in ((0, 5), (5, 8), (8, 9)):
        past = as_past(run(result, input_ids=ids[:, start:end], attention_mask=mask[:, :end], **past))
        assert_close(past.pop("logits"), want[:, start:end].numpy())


@torch.no_grad()
def test_a_cache_keeps_more_than_its_window(client, tmp_path):
    model, ids = decoder("mistral"), torch.randint(3, 128, (2, 9))
    assert client.export(model, ids, tmp_path / "m.onnx").outputs["present.1.value"] == "f32[2,2,9,16]"
    cut = transformers.DynamicCache(config=model.config)
    model(ids, past_key_values=cut)
    with pytest.raises(client.OpdockError, match="has dropped the tokens"):
        client.export(model, ids, tmp_path / "m.onnx", kwargs=dict(past_key_values=cut))


@torch.no_grad()
def assert_decodes(client, folder, model, source, start, count, **options):
    """Exports the first step and the later ones, and holds their greedy tokens to those of PyTorch without a cache."""
    (name, source), tokens = *source.items(), torch.tensor([start])
    example, ids = source.repeat(2, *[1] * (source.dim() - 1)), tokens.repeat(2, 2)
    axes = {name: {0: "batch", 1: "source"} if source.dim() == 2 else {0: "batch"}, "decoder_input_ids": ROWS}
    kwargs = {name: example, "decoder_input_ids": ids, "use_cache": True}
    first = client.export(model, (), folder / "first.onnx", kwargs=kwargs, dynamic_axes=axes, **options)
    assert list(first.outputs)[1:5] == [f"present.0.{a}.{b}" for a in ("decoder", "encoder") for b in ("key", "value")]

    result = model(**kwargs)
    cache = next(part for part in result.values() if isinstance(part, transformers.EncoderDecoderCache))
    kwargs = dict(decoder_input_ids=ids, encoder_outputs=(result.encoder_last_hidden_state,), past_key_values=cache)
    free = {0: Dim.AUTO, 1: Dim.AUTO}
    shapes = dict(decoder_input_ids=free, encoder_outputs=(free,), past_key_values={0: Dim.AUTO, 2: Dim.AUTO})
    kwargs["use_cache"] = True
    later = client.export(model, (), folder / "later.onnx", kwargs=kwargs, dynamic_shapes=shapes, **options)

    outputs = run(first, **{name: source, "decoder_input_ids": tokens})
    for _ in range(count):
        want = model(**{name: source}, decoder_input_ids=tokens, use_cache=False).logits[:, -1:]
        assert_close(outputs["logits"][:, -1:], want.numpy())
        tokens = torch.cat([tokens, torch.tensor(outputs["logits"][:, -1:].argmax(2))], 1)
        states = outputs["encoder_last_hidden_state"]
        outputs = run(later, decoder_input_ids=tokens[:, -1:], encoder_outputs_0=states, **as_past(outputs))
    return tokens[0]


def test_export_takes_an_encoder_decoder_cache(client, tmp_path):
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**NAMED["t5"].options)).eval()
    assert_decodes(client, tmp_path, model, {"input_ids": torch.tensor([PROMPT])}, [0], 3, contrib=True)


@pytest.mark.conformance
@pytest.mark.parametrize("options", [{}, {"contrib": True}, {"opset": 23}])
def test_flan_t5_decodes(options, client, tmp_path):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    ids = tokenizer("Translate to German: The house is small.", return_tensors="pt").input_ids
    assert "Haus" in tokenizer.decode(assert_decodes(client, tmp_path, model, {"input_ids": ids}, [0], 6, **options))


@pytest.mark.conformance
def test_whisper_decodes(client, tmp_path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    source = {"input_features": torch.randn(1, 80, 3000)}
    assert_decodes(client, tmp_path, model, source, [model.config.decoder_start_token_id], 5, contrib=True)


@pytest.mark.conformance
def test_smollm2_generates(client, tmp_path):
    import onnxruntime_genai as genai

    result = client.export_llm(SMOLLM, tmp_path, verify=True)
    assert (result.layers, result.unfused, result.shared_cache) == (30, [], True)
    prompt = genai.Tokenizer(genai.Model(str(tmp_path))).encode("The capital of France is").tolist()
    assert prompt == transformers.AutoTokenizer.from_pretrained(SMOLLM).encode("The capital of France is")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    assert_generates(tmp_path, model, [prompt], count=24)
