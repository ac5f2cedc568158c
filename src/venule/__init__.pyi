# The public API. `__init__.py` reads this file, and imports each name on first use.

from .anatomy.anatomy import Anatomy as Anatomy
from .api.comparison import Change as Change
from .api.comparison import compare as compare
from .api.comparison import register as register
from .api.enhancement import Enhancement as Enhancement
from .api.enhancement import degrade as degrade
from .api.enhancement import enhance as enhance
from .api.measurement import Measurement as Measurement
from .api.measurement import measure as measure
from .api.segmentation import Segmentation as Segmentation
from .api.segmentation import segment as segment
from .cohort.runner import run as run
from .errors import PhotographError as PhotographError
from .errors import StoppedError as StoppedError
from .errors import UsageError as UsageError
from .errors import VenuleError as VenuleError
from .evaluation.runner import evaluate as evaluate
from .filters.degradation import Degradation as Degradation
from .imaging.image import Photograph as Photograph
from .imaging.reader import read as read
from .longitudinal.transform import Transform as Transform
from .reasons import Reason as Reason
from .review.export import export_labels as export_labels
from .review.report import report as report
from .review.server import serve_review as serve_review
from .store.purge import purge as purge
from .store.recovery import recover as recover
from .store.results import Results as Results
from .studies.runner import study as study
from .summary.runner import summarise as summarise
from .training.modules import load_network as load_network
from .training.modules import predict as predict
from .training.modules import preprocess as preprocess
from .training.modules import preprocess_mask as preprocess_mask
from .training.stages import train as train

__version__: str
