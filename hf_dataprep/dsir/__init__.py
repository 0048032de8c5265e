"""Data selection with importance resampling (Xie et al., 2023).

The files listed in `storage.REMOTE_CODE` are copied into saved models. They import one another relatively, and
anything else of ours only inside `try`.
"""
