"""A step in building the package: work out the parser's tables, so that a user's first command need not."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ParserTables(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Write them into grammar/, which a wheel takes whole and an editable install reads in place."""
        root = Path(self.root)
        tables = runpy.run_path(str(root / "ppl" / "syntax" / "tables.py"))  # importing ppl would need NumPy
        tables["kept_tables"](root / "grammar")
