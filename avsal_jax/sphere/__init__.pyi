from .convolution import conv as conv
from .density import gaze_density as gaze_density
from .grid import Grid as Grid
from .pooling import max_pool as max_pool
from .resampling import blur as blur
from .resampling import resize as resize
from .resampling import resize_maps as resize_maps
from .sound import energy_map as energy_map
