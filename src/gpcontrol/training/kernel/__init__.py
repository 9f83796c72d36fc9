"""The student of `match="inputs"`: for each input, a plane plus kernel functions, fitted to the teacher's labels.

Fitting is made of parts, each of which knows nothing of those after it:

- a *basis* is the kernel functions, and how they change when their points move (`_basis`), and a *fit* weighs them
  (`_kernel_fit`);
- the *loss* says what the errors at the labels cost (`_loss`);
- a *step* minimises a quadratic model of that loss, and a damping decides how far to trust it (`_gauss_newton`);
- *points* are added where errors are worst, and dropped where others can stand in (`_points`).

`_improve` alternates between moving points and adding them, and a `Student` does so for every input. `KernelTrainer`
has the stages that lead from one student to the next, with labels where `_sampling` puts them. Every number that
decides how hard it tries is in `KernelSettings`.
"""

from gpcontrol.training.kernel._kernel_settings import MAX_ARGUMENTS, KernelSettings, survey_size
from gpcontrol.training.kernel._kernel_trainer import KernelTrainer, KernelValidation
from gpcontrol.training.kernel._student import Student
from gpcontrol.training.kernel._threads import fitting_on
