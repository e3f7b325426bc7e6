"""A Llama-style decoder as one .pte with `prefill` and `decode`, writing text on the simulator.

python examples/decoder.py [--layers N]
"""

import torch
from torch import nn

PROMPT, CONTEXT = 16, 64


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
