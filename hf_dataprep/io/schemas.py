from hf_dataprep.io.rows.schemas import *  # noqa: F403
