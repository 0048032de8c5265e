"""The meaning language: synthetic sequences whose hierarchy is known."""
