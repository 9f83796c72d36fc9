/* What Python and the interior-point solver share. `_interior.py` fills these in. */

/* A compiled CasADi function. It needs no work space. */
typedef int (*routine)(const double **arguments, double **results, long long *, double *, int);

/* The functions of `_stage_code.py`. The first `slopes` of the `entries` that `curvatures` gives belong to the
 * Jacobian, and the rest to the Hessian. `places` says where each goes in a step's block. */
typedef struct {
    routine values, curvatures;
    int slopes, entries;
    const int *places;
} stage;

/* A step has `width` variables from `column` on, of which the first `states` follow from the step before. It has
 * `height` constraints from `row` on, of which the first `gaps` tie it to the next. Its matrices begin at line `block`. */
typedef struct {
    int stage, width, states, gaps, height, column, row, block;
} step;

/* Each constraint has a slack that must equal its value, so that only variables have bounds. A point holds the `n`
 * variables and then the `m` slacks. Bound `b` keeps `side[b] * (point[at[b]] - limit[b])` positive, and `at` ascends. */
typedef struct {
    int n, m, count, bounds, stride; /* `data` has `stride` parameters for each step */
    const stage *stages;
    const step *steps;
    const int *at;
    const double *side, *limit, *low, *high, *data;
    double *point, *trial, *move;          /* n + m */
    double *gradient, *imbalance;          /* n + m: the gradients of the cost, and of the Lagrangian */
    double *pull, *stiffness;              /* n + m: the barrier's slope and curvature */
    double *residual, *multiplier, *aimed; /* m: `aimed` are the multipliers after a whole step */
    double *dual, *dual_move, *nearness;   /* bounds: `nearness` is one over the distance to each */
    double *blocks, *entries;
} program;

int solve(const program *p, int most_iterations);
