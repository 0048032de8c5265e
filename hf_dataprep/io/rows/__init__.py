"""Rows as Python values and as Arrow tables, and what can be wrong with one."""
