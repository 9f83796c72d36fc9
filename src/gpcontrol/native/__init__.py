"""Writing, compiling, caching and loading C."""

from gpcontrol.native._compiler import (
    Library,
    addresses,
    aligned_zeros,
    compiler,
    compiling,
    cortex_m4_images,
    cross_compile,
    load,
    shared_library,
)
from gpcontrol.native._source import C_TYPES, comment, literal, render
