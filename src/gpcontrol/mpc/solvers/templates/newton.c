/* Newton's step for a program in stages, by a Riccati recursion.
 *
 * With the slacks and the bounds' duals eliminated, a step of the horizon has a quadratic model in its move d:
 *
 *     (Hessian + stiffness) / 2 on d,   plus   y' W y / 2 + b' y   on its linearised residuals y = r + J d.
 *
 * For the gaps, W and b come from the cost to go of the next step. For other constraints they are the barrier's.
 * Every matrix acts on (1, d), so that its column 0 holds the linear terms, and every line has SPAN numbers. */

typedef double line[SPAN];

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

static inline void add_scaled(double *restrict sum, double factor, const double *restrict term)
{
    if (factor == 0) return;
    for (int j = 0; j < SPAN; j++) sum[j] += factor * term[j];
}

static inline double dot(const double *a, const double *b, int count)
{
    double sum = 0;
    for (int j = 0; j < count; j++) sum += a[j] * b[j];
    return sum;
}

static int is_equation(const program *p, int row) { return p->low[p->n + row] == p->high[p->n + row]; }

/* `ahead` is the next step's cost to go. Only its lower triangle is read, or rounding would make it lopsided. */
static void weigh(const program *p, const step *s, matrices m, line *ahead)
{
    for (int i = 0; i < s->height; i++) m.jacobian[i][0] = p->residual[s->row + i];
    for (int i = 0; i < s->height; i++) {
        const int row = s->row + i;
        line sum = {0};
        double linear;
        if (i < s->gaps) {
            for (int k = 0; k < s->gaps; k++) add_scaled(sum, k < i ? ahead[1 + i][1 + k] : ahead[1 + k][1 + i], m.jacobian[k]);
            linear = -ahead[1 + i][0];
        } else {
            add_scaled(sum, is_equation(p, row) ? EQUATION : p->stiffness[p->n + row], m.jacobian[i]);
            linear = is_equation(p, row) ? p->multiplier[row] : p->pull[p->n + row];
        }
        for (int j = 0; j < SPAN; j++) m.weighted[i][j] = sum[j];
        m.weighted[i][0] += linear;
    }
}

/* From the last step to the first, minimise over all but the states. Returns 0 if a model has no minimum. */
static int sweep_back(const program *p, double damping)
{
    line *ahead = 0;
    for (int t = p->count - 1; t >= 0; t--) {
        const step *s = p->steps + t;
        const matrices m = matrices_of(p, s);
        weigh(p, s, m, ahead);
        for (int j = 1; j <= s->width; j++) {
            const int column = s->column + j - 1;
            line sum;
            for (int k = 0; k < SPAN; k++) sum[k] = m.hessian[j][k];
            for (int i = 0; i < s->height; i++) add_scaled(sum, m.jacobian[i][j], m.weighted[i]);
            for (int k = 0; k < SPAN; k++) m.model[j][k] = sum[k];
            m.model[j][0] += p->gradient[column] + p->pull[column];
            m.model[j][j] += p->stiffness[column] + damping;
        }
        for (int i = s->width; i > s->states; i--) {
            if (!(m.model[i][i] > 0)) return 0;
            m.model[0][i] = -1 / m.model[i][i]; /* Line 0 is spare, so it keeps these for the way forward. */
            for (int j = 1; j < i; j++) add_scaled(m.model[j], m.model[i][j] * m.model[0][i], m.model[i]);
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
        double *d = p->move + s->column;
        for (int i = s->states; i < s->width; i++) d[i] = m.model[0][1 + i] * (m.model[1 + i][0] + dot(m.model[1 + i] + 1, d, i));
        for (int i = 0; i < s->height; i++) {
            const int row = s->row + i;
            const double y = m.jacobian[i][0] + dot(m.jacobian[i] + 1, d, s->width);
            p->aimed[row] = m.weighted[i][0] + dot(m.weighted[i] + 1, d, s->width);
            p->move[p->n + row] = is_equation(p, row) ? 0 : y;
            if (i < s->gaps) d[s->width + i] = -y;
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
