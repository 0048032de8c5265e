"""The code that is copied into saved folders. It imports nothing from this package."""
