"""Publishing a finished folder to the Hub. The Hub's client is imported only by a push."""

from hf_dataprep.hub.options import PushOptions as PushOptions
from hf_dataprep.hub.options import check_repo_id as check_repo_id
from hf_dataprep.hub.options import checked_license as checked_license
from hf_dataprep.hub.outcome import Pushed as Pushed
from hf_dataprep.hub.pushing import push as push
