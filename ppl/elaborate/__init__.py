"""Syntax tree and data to IR: names, definitions, domains and checks."""
