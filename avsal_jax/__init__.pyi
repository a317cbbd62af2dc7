from . import metrics as metrics
from . import sphere as sphere
from .errors import UserError as UserError
from .inference.predictor import Prediction as Prediction
from .inference.predictor import Predictor as Predictor
from .inference.predictor import load as load
