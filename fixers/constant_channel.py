"""Drop the dead channels from every layer that carries them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphlint.plugin import Context, Editor, Fault, Mirror, Phase, fixer
from graphlint.tosa import ops
from graphlint.tosa.dead_channels import Dead, dead_channels, taps_by_channel


@fixer("constant-channel", phase=Phase.SIMPLIFY)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    mirror, names = editor.mirror, {fault.nodes[0].name for fault in faults}
    # A convolution is one path's reader and the next one's start, so they go one at a time.
    while dead := next((d for d in dead_channels(mirror) if d.path[0].name in names), None):
        names.remove(dead.path[0].name)
        mirror = _without(mirror, dead)
    editor.continue_from(mirror)


def _without(mirror: Mirror, dead: Dead) -> Mirror:
    editor, kept = Editor(mirror), np.flatnonzero(~dead.channels)
    for node in dead.path:
        args = dict(node.args)
        for key in ("weight", "bias", "multiplier", "shift"):
            axis = 2 if (key, node.op) == ("weight", "depthwise_conv2d") else 0
            if key in args and args[key].shape[axis] == len(dead.channels):
                args[key] = ops.constant(ops.array(args[key]).take(kept, axis))
        editor.update(
            node, args=args, shape=ops.with_size(ops.dims(node), 3, len(kept)), origin=None
        )
    reader = dead.reader
    share = (taps_by_channel(reader) * dead.values * dead.channels).sum((1, 2))
    changes = {
        "weight": ops.constant(ops.array(reader.args["weight"]).take(kept, 3)),
        "bias": ops.constant(ops.array(reader.args["bias"]) + share, "int32"),
    }
    editor.update(reader, args={**reader.args, **changes}, origin=None)
    # Where the weights are zero, the proof needs no hint.
    is_plain = [~taps_by_channel(n).any(axes) for n, axes in ((reader, (0, 1)), (dead.path[0], (1, 2)))]  # fmt: skip
    if len(hinted := np.flatnonzero(dead.channels & ~is_plain[0] & ~is_plain[1])):
        editor.note_constant(dead.path[-1], hinted.tolist())
    return editor.finish()
