"""Until `hf_dataprep/__init__.py` names `selection.model`."""

from hf_dataprep.selection.model import DSIRConfig as DSIRConfig
from hf_dataprep.selection.model import DSIRModel as DSIRModel
