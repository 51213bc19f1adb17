"""The cell magic `%%ppl`, for IPython and Jupyter."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.display import display

from ppl.api import loading, model_queries
from ppl.api.models import Model
from ppl.api.queries.answering import texts_of_queries
from ppl.errors import ModelError, Source, warn
from ppl.infer.options import AUTO
from ppl.render.text import show_marginals


def add_magic(shell: Any) -> None:
    def ppl(line: str, cell: str) -> None:
        """`%%ppl NAME` makes the rest of the cell a model called NAME, shows it, and answers its `query` lines."""
        name = _name_in(line)
        source = Source("<cell>", "\n" + cell)  # so that its lines are numbered as the cell has them
        model = Model(loading.from_source(source))
        shell.user_ns[name] = model
        display(model)
        _answer_query_lines(model)

    shell.register_magic_function(ppl, "cell")


def _name_in(line: str) -> str:
    before_comment, _, _ = line.partition("#")
    name = before_comment.strip() or "model"
    if not name.isidentifier() or keyword.iskeyword(name) or name == "ppl":
        raise ModelError(f"`{name}` cannot name the model", hint="write `%%ppl net`, and the model on the next line")
    return name


def _answer_query_lines(model: Model) -> None:
    program = model._state.program
    if program is None:  # it still lacks data
        return
    if program.asked:
        display(model.infer(*[name.removeprefix("`") for name in program.asked]))
    for text in texts_of_queries(model._state):
        result, title = model_queries.query(model._state, text, AUTO, None)
        warn(result.warnings)
        shown = show_marginals({}, str(result.method), result.method.exact, None, {title: result.value})
        print(shown.replace("\n\n", "    # "))  # the method goes on the answer's line
