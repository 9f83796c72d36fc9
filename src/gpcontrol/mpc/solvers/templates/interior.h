/* What Python and the interior-point solver share. `_interior.py` fills these in. */

/* A function of `stages.c.j2`. It computes `count` steps at once, each in one lane of its arguments and results. */
typedef void (*routine)(int count, const void *const *arguments, void *const *results);

/* `curvatures` gives the `slopes` nonzeros of the Jacobian and those of the Hessian, which are one list of entries here.
 * For each of the `kept` ones that the solver reads, `places` has its number and where it goes in a step's block. */
typedef struct {
    routine values, curvatures;
    int slopes, kept;
    const int *places;
} stage;

/* A step has `width` variables from `column` on, of which the first `states` follow from the step before. It has
 * `height` constraints from `row` on, of which the first `gaps` tie it to the next. Its matrices begin at line `block`. */
typedef struct {
    int stage, width, states, gaps, height, column, row, block;
} step;

/* The `count` steps of one stage from `first` on, which are computed at once. */
typedef struct {
    int first, count;
} batch;

/* Each constraint has a slack that must equal its value, so that only variables have bounds. A point holds the `n`
 * variables and then the `m` slacks, both padded to whole vectors with entries that never move.
 *
 * There are 2 (n + m) bounds: the lower one of each entry of a point, and then the upper ones. A bound keeps
 * `side * (entry - limit)` positive, and its `side` is 0 if there is no such bound. */
typedef struct {
    int n, m, count, batch_count, stride; /* `data` has `stride` parameters for each step */
    int bound_count;                      /* the constraints and the bounds that there really are */
    const stage *stages;
    const step *steps;
    const batch *batches;
    const double *data, *low, *high;       /* n + m, but for the data */
    const double *side, *limit;            /* bounds */
    double *point, *trial, *move;          /* n + m */
    double *gradient, *imbalance;          /* n + m: the gradients of the cost, and of the Lagrangian */
    double *pull, *stiffness;              /* n + m: the barrier's slope and curvature */
    double *residual, *multiplier, *aimed; /* m: `aimed` are the multipliers after a whole step */
    double *dual, *dual_move;              /* bounds */
    double *distance, *nearness;           /* bounds: 1 and 0 where there is none, and else each other's inverse */
    double *blocks;
    double *parameters, *work; /* in lanes: the data of each batch, and the arguments and results of one */
} program;

/* Improves the guess in `point`. Returns the iterations that it took to converge, or 0 if it did not. */
int solve(const program *p, int most_iterations);
