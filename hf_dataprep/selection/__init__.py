"""Data selection with importance resampling (Xie et al., 2023)."""
