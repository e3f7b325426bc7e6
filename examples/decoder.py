"""SmolLM2-135M-Instruct as a .pte with a KV cache, answering questions on the simulator.

python examples/decoder.py [--layers N]
"""

import argparse

import numpy as np
import torch
from torch import nn

import graphlint.cli

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 64
CALIBRATION = (
    "How do I make tomato soup?",
    "Write a short story about a lighthouse.",
    "What is 12 times 12?",
)
UNSEEN = (
    "Why is the sky blue?",
    "What is a microcontroller?",
    "Give me a tip for better sleep.",
    "Who wrote Hamlet?",
)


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


def lower(model, texts, target="ethos-u85-256"):
    """One method takes the prompt and the answer token by token, so the weights are stored once."""
    positions = torch.arange(CONTEXT, dtype=torch.int32)
    with torch.no_grad():
        # In a Llama, the first token's values are a hundred times larger than all others, and would
        # take up the range of an int16. Every chat starts with the same one, so the cache holds it.
        model(texts[0][:1], positions[:1])
        example = texts[0][1:2].clone(), positions[1:2].clone()
        torch.export.save(torch.export.export(model, example), "decoder.pt2")
    np.savez(
        "chats.npz",
        tokens=torch.cat([text[1:, None] for text in texts]),
        positions=torch.cat([positions[1 : len(text), None] for text in texts]),
    )
    options = f"--target {target} --memory-mode Shared_Sram --quantize 16x8 --calibrate chats.npz"
    graphlint.cli.main(["lower", "decoder.pt2", "--fix", *options.split()], standalone_mode=False)


def predictions(simulator, text):
    """The next token after each one of a text but its first. The caller may add to the text meanwhile."""
    for position, token in enumerate(text):
        if position:
            (logits,) = simulator.run(np.int32([token]), np.int32([position]))
            yield int(logits.argmax())


def continued(simulator, prompt, end):
    text = prompt.tolist()
    for length, token in enumerate(predictions(simulator, text), 2):
        if length == len(text) < CONTEXT and token != end:
            text.append(token)
    return text[len(prompt) :]


if __name__ == "__main__":
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30, help="how many of the 30 to keep")
    layers = parser.parse_args().layers
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    llama = AutoModelForCausalLM.from_pretrained(NAME, num_hidden_layers=layers, dtype="float32")

    def prompt_for(question):
        chat = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        return tokenizer(chat, return_tensors="pt").input_ids[0].int()

    def in_floats(question):
        return llama.generate(prompt_for(question)[None], max_length=CONTEXT, do_sample=False)[
            0
        ].int()

    lower(Decoder(llama).eval(), list(map(in_floats, CALIBRATION)))

    simulator, same = graphlint.Simulator("decoder.pte"), []
    for question in UNSEEN:
        text, start = in_floats(question).tolist(), len(prompt_for(question))
        guesses = list(predictions(simulator, text[:-1]))
        same.extend(np.equal(guesses[start - 2 :], text[start:]))
    print(f"{sum(same)} of {len(same)} next tokens are the float model's")
    for question in UNSEEN[:2]:
        answer = continued(simulator, prompt_for(question), tokenizer.eos_token_id)
        print(f"> {question}\n{tokenizer.decode(answer)}")
