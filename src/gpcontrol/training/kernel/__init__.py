"""The student of `match="inputs"`: for each input, a plane plus kernel functions, fitted to the teacher's labels.

Fitting is made of parts, each of which knows nothing of those after it:

- a *basis* is the kernel functions, and how they change when their points move (`_basis`), and a *fit* weighs them
  (`_fit`);
- the *loss* says what the errors at the labels cost (`_loss`);
- a *step* minimises a quadratic model of that loss, and the *damping* decides how far to trust it (`_descent`);
- *points* are added where errors are worst, and dropped where others can stand in (`_points`).

`_improve` alternates between moving points and adding them, and `Student` does so for every input.
"""

from gpcontrol.training.kernel._improve import MAX_ARGUMENTS
from gpcontrol.training.kernel._student import Student
from gpcontrol.training.kernel._threads import fitting_on
from gpcontrol.training.kernel._training import REHEARSALS, StudentCheckup, StudentTraining, survey_size
