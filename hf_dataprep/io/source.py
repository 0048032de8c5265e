from hf_dataprep.io.sources.source import *  # noqa: F403
