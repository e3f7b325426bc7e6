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


def test_decode_goes_on_from_prefill(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.2}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads)).eval()
    *seen, unseen = torch.randint(64, (4, 24), dtype=torch.int32)
    decoder.lower(decoder.Decoder(llama).eval(), seen)
    assert "Verdict: agrees" in capsys.readouterr().out.splitlines()[-1]

    pte, simulator = (tmp_path / "decoder.pte").read_bytes(), graphlint.Simulator("decoder.pte")
    steps = [node.op for node in instructions(pte, "decode")]
    assert steps == ["delegate", "dequantize", "index_put_", "index_put_"]
    assert sum(value.nbytes for value in simulator.state("decode").values()) == 2 * 64 * 16 * 2
    wanted = llama(unseen[None]).logits[0, decoder.PROMPT - 1 :].argmax(-1).tolist()
    got = decoder.predictions(simulator, unseen[: decoder.PROMPT], 8, unseen[decoder.PROMPT :])
    assert np.equal(got, wanted[:8]).sum() >= 7


def test_the_tracker_keeps_integers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_module("streaming", run_name="__main__")
    assert "'h': 'int8[1, 16]'" in click.unstyle(capsys.readouterr().out)
