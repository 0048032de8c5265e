from hf_dataprep.io.rows.arrow import *  # noqa: F403
