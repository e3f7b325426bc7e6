"""A Llama-style decoder as one .pte with `prefill` and `decode`, writing text on the simulator.

python examples/decoder.py [--layers N]
"""

import argparse

import numpy as np
import torch
from torch import nn

import graphlint.cli

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, CONTEXT = 16, 64
TEXTS = """\
The river rose all night, and by morning the lower fields were under a foot of brown water that smelled of clay and old leaves.
To make the soup, cut two onions and a carrot into small pieces, fry them slowly in oil, and then add 3 cups of stock.
A compiler reads a program, checks that it follows the rules of the language, and writes another one that a machine can run quickly.
"Where did you leave the keys?" she asked. He looked under the table, behind the door, and at last in his own coat pocket.
In the winter the days are short and cold, so the people of the village stay at home and tell each other stories.
The first thing that a new engineer should learn about a small computer is how little memory it has for its work.
""".splitlines()


class Decoder(nn.Module):
    """A Hugging Face Llama with static shapes. It gives the logits after the last token."""

    def __init__(self, llama):
        super().__init__()
        self.body, self.head, config = llama.model, llama.lm_head, llama.config
        self.groups, self.size = config.num_key_value_heads, config.head_dim
        cos, sin = self.body.rotary_emb(torch.zeros(1), torch.arange(CONTEXT)[None])
        self.register_buffer("cos", cos[0])
        self.register_buffer("sin", sin[0])
        self.register_buffer("visible", torch.ones(CONTEXT, CONTEXT, dtype=torch.bool).tril())
        for layer in self.body.layers:
            layer.register_buffer("keys", torch.zeros(CONTEXT, self.groups, self.size))
            layer.register_buffer("values", torch.zeros(CONTEXT, self.groups, self.size))

    def forward(self, tokens, positions):
        x, count = self.body.embed_tokens(tokens), len(tokens)
        cos, sin, visible = self.cos[positions], self.sin[positions], self.visible[positions]

        def rotated(heads):
            first, second = heads.view(count, -1, self.size).chunk(2, -1)
            turned = torch.cat([-second, first], -1)
            return heads.view(count, -1, self.size) * cos[:, None] + turned * sin[:, None]

        for layer in self.body.layers:
            attention, y = layer.self_attn, layer.input_layernorm(x)
            keys = layer.keys.index_put((positions,), rotated(attention.k_proj(y)))
            values = layer.values.index_put(
                (positions,), attention.v_proj(y).view(count, -1, self.size)
            )
            layer.keys.copy_(keys)
            layer.values.copy_(values)
            queries = (
                rotated(attention.q_proj(y)).transpose(0, 1).reshape(self.groups, -1, self.size)
            )
            scores = (queries @ keys.permute(1, 2, 0)).view(-1, count, CONTEXT) * self.size**-0.5
            weights = scores.masked_fill(~visible, -30).softmax(-1).view(self.groups, -1, CONTEXT)
            mixed = (weights @ values.transpose(0, 1)).view(-1, count, self.size).transpose(0, 1)
            x = x + attention.o_proj(mixed.flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.head(self.body.norm(x[-1:]))


def lower(model, texts, target="ethos-u85-256", quantize="16x8"):
    """Each text is one `prefill` and then a `decode` for each further token."""
    positions, words = torch.arange(CONTEXT, dtype=torch.int32), []
    for name, count in (("prefill", PROMPT), ("decode", 1)):
        example = texts[0][:count].clone(), positions[:count].clone()
        with torch.no_grad():
            torch.export.save(torch.export.export(model, example), f"{name}.pt2")
    for number, text in enumerate(texts):
        np.savez(f"prefill{number}.npz", text[:PROMPT], positions[:PROMPT])
        np.savez(f"decode{number}.npz", text[PROMPT:, None], positions[PROMPT : len(text), None])
        words += [f"--calibrate={name}={name}{number}.npz" for name in ("prefill", "decode")]
    options = ["--fix", "--target", target, "--quantize", quantize, "-o", "decoder.pte"]
    graphlint.cli.main(
        ["lower", "prefill.pt2", "decode.pt2", *words, *options], standalone_mode=False
    )


def predictions(simulator, prompt, count, forced=None):
    """The next tokens, each fed back. With `forced`, those are fed in their place."""
    positions, tokens = np.arange(CONTEXT, dtype=np.int32), []
    (logits,) = simulator.run(prompt.numpy(), positions[:PROMPT], method="prefill")
    for at in range(count):
        tokens.append(int(logits.argmax()))
        token = np.array([tokens[-1] if forced is None else forced[at]], np.int32)
        (logits,) = simulator.run(token, positions[PROMPT + at, None], method="decode")
    return tokens


def continued(llama, prompt, count=32):
    options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
    return llama.generate(prompt[None], **options)[0].int()


if __name__ == "__main__":
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2, help="how many of the 30 to keep")
    layers = parser.parse_args().layers
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    llama = AutoModelForCausalLM.from_pretrained(NAME, num_hidden_layers=layers, dtype="float32")
    *seen, first, second = (
        tokenizer(text, return_tensors="pt").input_ids[0].int() for text in TEXTS
    )
    lower(Decoder(llama).eval(), [text[: PROMPT + 8] for text in seen])

    simulator = graphlint.Simulator("decoder.pte")
    print(repr(tokenizer.decode(predictions(simulator, first[:PROMPT], 32))))
    for prompt in (first[:PROMPT], second[:PROMPT]):
        wanted = continued(llama, prompt)[PROMPT:].tolist()
        got = predictions(simulator, prompt, 32, forced=wanted)
        print(f"{sum(np.equal(got, wanted))} of 32 next tokens are the float model's")
