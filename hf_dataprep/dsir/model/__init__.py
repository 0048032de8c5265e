"""The files that travel with a saved DSIR model as remote code."""
