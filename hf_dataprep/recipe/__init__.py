"""Recipes: several commands from one YAML file."""
