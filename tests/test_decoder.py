"""The manual's streaming examples, with a decoder of one small layer."""

import runpy

import click
import numpy as np
import pytest
import torch
from stateful import instructions

import graphlint

transformers = pytest.importorskip("transformers")
decoder = pytest.importorskip("decoder")


@pytest.fixture
def llama():
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.2}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads)).eval()


def test_one_method_takes_the_prompt_and_the_answer(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decoder, "CONTEXT", 16)
    texts = torch.randint(64, (4, 16), dtype=torch.int32).index_fill(1, torch.tensor(0), 1)
    decoder.lower(decoder.Decoder(llama).eval(), texts[:-1])
    assert "Verdict: agrees" in capsys.readouterr().out.splitlines()[-1]

    pte, simulator = (tmp_path / "decoder.pte").read_bytes(), graphlint.Simulator("decoder.pte")
    steps = [node.op for node in instructions(pte, "forward")]
    assert steps == ["delegate", "dequantize", "index_put_", "index_put_"]
    assert sum(value.nbytes for value in simulator.state().values()) == 2 * 16 * 16 * 2
    wanted = llama(texts[-1:]).logits[0, 1:].argmax(-1).tolist()
    assert np.equal(list(decoder.predictions(simulator, texts[-1].tolist())), wanted).sum() >= 13
    answer = decoder.continued(simulator, texts[-1, :13], end=None)
    text = [*texts[-1, :13].tolist(), *answer]
    assert len(text) == 16 and list(decoder.predictions(simulator, text))[11:-1] == answer


def test_a_method_for_tokens_goes_on_from_one_for_the_prompt(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decoder, "CONTEXT", 16)
    model, words = decoder.Decoder(llama).eval(), []
    *seen, unseen = torch.randint(64, (4, 16), dtype=torch.int32)
    at = torch.arange(16, dtype=torch.int32)
    for name, count in ("prefill", 8), ("decode", 1):
        with torch.no_grad():
            example = unseen[:count].clone(), at[:count].clone()
            torch.export.save(torch.export.export(model, example), f"{name}.pt2")
    for number, text in enumerate(seen):
        np.savez(f"prefill{number}.npz", text[:8], at[:8])
        np.savez(f"decode{number}.npz", text[8:, None], at[8:, None])
        words += [f"--calibrate={name}={name}{number}.npz" for name in ("prefill", "decode")]
    command = "lower prefill.pt2 decode.pt2 --target ethos-u85-256 --quantize 16x8 --fix -o two.pte"
    graphlint.cli.main([*command.split(), *words], standalone_mode=False)
    assert "Verdict: agrees" in capsys.readouterr().out.splitlines()[-1]

    simulator = graphlint.Simulator("two.pte")
    logits = [simulator.run(unseen[:8], at[:8], method="prefill")]
    logits += [simulator.run(unseen[n, None], at[n, None], method="decode") for n in range(8, 16)]
    wanted = llama(unseen[None]).logits[0, 7:].argmax(-1).tolist()
    assert np.equal(np.argmax(logits, -1).ravel(), wanted).sum() >= 8


def test_the_tracker_keeps_integers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_module("streaming", run_name="__main__")
    assert "'h': 'int8[1, 16]'" in click.unstyle(capsys.readouterr().out)
