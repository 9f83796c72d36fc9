/* Newton's step for a program in stages, by a Riccati recursion.
 *
 * With the slacks and the bounds' duals eliminated, a step of the horizon has a quadratic model in its move d:
 *
 *     (Hessian + stiffness) / 2 on d,   plus   y' W y / 2 + b' y   on its linearised residuals y = r + J d.
 *
 * For the gaps, W and b come from the cost to go of the next step. For other constraints they are the barrier's.
 * Every matrix acts on (1, d), so that its column 0 holds the linear terms, and every line has SPAN numbers.
 * Of a symmetric matrix, only the vectors that reach into its lower triangle are computed. */

enum { VECTORS = SPAN / LANES, ROWS = 4 }; /* ROWS lines of a product are summed together, in registers. */

typedef union {
    double at[SPAN];
    vec part[VECTORS];
} line;

/* An equation is held by this stiffness, about its present multiplier. A larger one loses digits of the rest, and a
 * smaller one takes more iterations. It changes the path, and not the solution. */
static const double EQUATION = 1e9;

typedef struct {
    line *hessian, *jacobian; /* as evaluated */
    line *model, *weighted;   /* the whole quadratic model, and W (r J) + (b 0) */
} matrices;

static matrices matrices_of(const program *p, const step *s)
{
    line *hessian = (line *)p->blocks + s->block, *model = hessian + 1 + s->width + s->height;
    return (matrices){hessian, hessian + 1 + s->width, model, model + 1 + s->width};
}

/* The vector of a line that holds entry j, with a 1 there. Adding to one entry alone would stall the next load. */
INLINE vec unit(unsigned j)
{
    static const double ones[2 * LANES] = {[LANES] = 1};
    return *(const vec *)(ones + LANES - j % LANES);
}

/* Of the entries in the first `vectors` of two lines. */
INLINE double dot(const line *a, const line *b, int vectors)
{
    vec sum = a->part[0] * b->part[0];
    for (int v = 1; v < vectors; v++) sum += a->part[v] * b->part[v];
    return summed(sum);
}

static int is_equation(const program *p, int row) { return p->low[p->n + row] == p->high[p->n + row]; }

/* Line r of `result` becomes the sum of a[i][1 + r] b[i] over `terms` lines. With a `base`, the result is symmetric, and
 * that is added to it. */
INLINE void multiply(line *restrict result, int lines, const line *base, const line *a, const line *b, int terms)
{
    EACH (int r = 0; r < lines; r += ROWS) {
        const int last = r + ROWS < lines ? r + ROWS : lines;
        EACH (int v = 0; v <= (base ? last / LANES : VECTORS - 1); v++) {
            vec sum[ROWS];
            for (int k = 0; k < ROWS; k++) sum[k] = base ? base[r + k].part[v] : all(0);
            EACH (int i = 0; i < terms; i++)
                for (int k = 0; k < ROWS; k++) sum[k] += ((const double *)(a + i))[1 + r + k] * b[i].part[v];
            for (int k = 0; k < ROWS; k++)
                if (r + k < lines) result[r + k].part[v] = sum[k];
        }
    }
}

/* `ahead` is the next step's cost to go. Its lower triangle is mirrored, or rounding would make it lopsided. */
static void weigh(const program *p, const step *s, matrices m, line *ahead)
{
    for (int i = 2; i <= s->gaps; i++)
        EACH (int k = 1; k < i; k++) ahead[k].at[i] = ahead[i].at[k];
    multiply(m.weighted, s->gaps, 0, ahead + 1, m.jacobian, s->gaps);
    EACH (int i = 0; i < s->gaps; i++) m.weighted[i].part[0] -= ahead[1 + i].at[0] * unit(0);
    EACH (int i = s->gaps, row = s->row + i; i < s->height; i++, row++) {
        const double stiffness = is_equation(p, row) ? EQUATION : p->stiffness[p->n + row];
        for (int v = 0; v < VECTORS; v++) m.weighted[i].part[v] = stiffness * m.jacobian[i].part[v];
        m.weighted[i].part[0] += (is_equation(p, row) ? p->multiplier[row] : p->pull[p->n + row]) * unit(0);
    }
}

/* From the last step to the first, minimise over all but the states. Returns 0 if a model has no minimum. */
__attribute__((noinline)) static int sweep_back(const program *p, double damping)
{
    line *ahead = (line *)p->blocks; /* The last step has no gaps, and does not read it. */
    for (int t = p->count - 1; t >= 0; t--) {
        const step *s = p->steps + t;
        const matrices m = matrices_of(p, s);
        weigh(p, s, m, ahead);
        multiply(m.model + 1, s->width, m.hessian + 1, m.jacobian, m.weighted, s->height);
        EACH (unsigned j = 1, column = s->column; j <= (unsigned)s->width; j++, column++) {
            m.model[j].part[0] += (p->gradient[column] + p->pull[column]) * unit(0);
            m.model[j].part[j / LANES] += (p->stiffness[column] + damping) * unit(j);
        }
        for (int i = s->width; i > s->states; i--) {
            if (!(m.model[i].at[i] > 0)) return 0;
            const double factor = m.model[0].at[i] = -1 / m.model[i].at[i]; /* Line 0 keeps it for the way forward. */
            EACH (int v = 0; v * LANES < i; v++) {
                const vec pivot = factor * m.model[i].part[v];
                EACH (int j = i - 1; j >= v * LANES && j; j--) m.model[j].part[v] += m.model[i].at[j] * pivot;
            }
        }
        ahead = m.model;
    }
    return 1;
}

/* From the first step to the last, find `move` and `aimed`. */
static void sweep_forward(const program *p)
{
    for (const step *s = p->steps; s != p->steps + p->count; s++) {
        const matrices m = matrices_of(p, s);
        double *move = p->move + s->column;
        line d = {.at = {1}};
        EACH (int i = 0; i < s->states; i++) d.at[1 + i] = move[i];
        EACH (unsigned j = 1 + s->states; j <= (unsigned)s->width; j++) {
            move[j - 1] = m.model[0].at[j] * dot(m.model + j, &d, 1 + j / LANES);
            d.part[j / LANES] += move[j - 1] * unit(j);
        }
        EACH (int i = 0, row = s->row; i < s->height; i++, row++) {
            const double y = dot(m.jacobian + i, &d, VECTORS);
            p->aimed[row] = dot(m.weighted + i, &d, VECTORS);
            if (i < s->gaps) move[s->width + i] = -y;
            else p->move[p->n + row] = is_equation(p, row) ? 0 : y;
        }
    }
}

/* Damps the model until it has a minimum, starting near the `damping` that last did. Returns 0 if none does. */
static int newton(const program *p, double *damping)
{
    if (!sweep_back(p, 0)) {
        const double growth = *damping > 0 ? 8 : 100;
        for (*damping = *damping > 0 ? larger(*damping / 3, 1e-12) : 1e-4; !sweep_back(p, *damping); *damping *= growth)
            if (*damping > 1e12) return 0;
    }
    sweep_forward(p);
    return 1;
}
