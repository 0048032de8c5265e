"""Strips menus and footers from pages."""
