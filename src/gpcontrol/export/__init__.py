"""A controller in the forms that other tools take: files of C with their self-tests, a library, and an FMU.

All arithmetic comes from the controller's routines. This package adds only what stands around them. A new target is a
module here with its own templates, which `rendered` fills. `Controller` reaches it through one method.
"""

from typing import TYPE_CHECKING

from gpcontrol import lazy
from gpcontrol.export._c_files import c_file_names, c_files, step_source
from gpcontrol.export._footprint import Footprint
from gpcontrol.export._library import library_files, library_sources
from gpcontrol.export._names import check_name

if TYPE_CHECKING:
    from gpcontrol.export._fmu import fmu
else:
    __getattr__ = lazy.exports(__name__)
