"""A quantizer setting for one module, or one type of module, matches nothing in the model.

The quantizer ignores it and says nothing, so the module keeps the global setting.

    quantizer.set_module_name("model.head", wide)    # the module is "head"

Module names are paths from the exported model's top, as `named_modules()` gives them.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.errors import nearest
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import IdleOverrides


@rule("unmatched-override", ("export",), events=[Event.QUANTIZING, Event.TRAINING])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    idle = context.ask(IdleOverrides)
    for name, known in idle.known.items() if idle else ():
        tails = [
            path
            for path in known
            if path and (name.endswith(f".{path}") or path.endswith(f".{name}"))
        ]
        hint = f"; did you mean '{max(tails, key=len)}'?" if tails else nearest(name, known)
        yield Fault(f"the quantizer's setting for '{name}' matches no module{hint}")
