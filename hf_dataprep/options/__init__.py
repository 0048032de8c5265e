"""An option is declared once, as a field of an `Options` dataclass.

The keyword, its check, the flag, the recipe key, the report's entry and the cache key all follow from that field.
"""

from hf_dataprep.options.base import Options as Options
from hf_dataprep.options.declaration import Option as Option
from hf_dataprep.options.functions import init_takes as init_takes
from hf_dataprep.options.functions import takes as takes
