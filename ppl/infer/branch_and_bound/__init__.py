"""A mode that nothing cheaper can give, by the branch and bound of toulbar2, which is an optional library.

method.py   what the planner sees
solving.py  the tables as whole-number costs, and what toulbar2's bounds say of the mode
worker.py   the script that calls toulbar2, in a process of its own
"""
