/* An extended Kalman filter along logged runs, which also records the linearisation that it used.
 * The plant, its sensors and each Gaussian process are compiled apart, and come as pointers. */

#define TURN 6.283185307179586

{{ declarations }}
typedef void Step(const double *x, const double *u, const double *p, const double *numbers, double *table);
typedef void Sense(const double *x, const double *u, const double *numbers, double *table);
typedef void Residual(const double *z, const double *points, long long count, const double *numbers, double *sum);

{% include "covariance.c" %}

static int finite(count size, const double *values)
{
    count faults = 0;
    for (count i = 0; i < size; i++) faults += values[i] * 0.0 != 0.0;
    return !faults;
}

/* `box` holds n lower bounds and then n upper ones. */
static void clip(count n, const double *box, const double *x, double *out)
{
    for (count i = 0; i < n; i++) out[i] = x[i] > box[n + i] ? box[n + i] : x[i] >= box[i] ? x[i] : box[i];
}

/* Move the mean x and the covariance P from row t - 1 to row t. Returns 0 where the dynamics are not finite. */
static int predict(const Track *job, count t, double *x, double *P, double *work)
{
    const count n = job->states, m = job->inputs, width = 1 + n + job->fitted;
    const double *u = job->u + (t - 1) * m, *p = job->p + (t - 1) * job->parameters;
    double *z = job->points + t * (n + m), *table = job->dynamics + t * n * width;

    /* Noise can take a state past the edge of the dynamics' domain, such as a level below zero. */
    clip(n, job->wide, x, z);
    ((Step *)job->step)(z, u, p, job->step_numbers, table);
    if (!finite(n * width, table)) {
        clip(n, job->narrow, x, z);
        ((Step *)job->step)(z, u, p, job->step_numbers, table);
    }
    for (count j = 0; j < m; j++) z[n + j] = u[j];
    if (!finite(n * width, table)) return 0;

    for (count i = 0; i < n; i++) {
        if (!job->residual[i]) continue;
        ((Residual *)job->residual[i])(z, job->inducing[i], job->blocks, job->kernel_numbers[i], work);
        job->unknown[t * n + i] = work[0];
        for (count j = 0; j < n; j++) table[i * width + 1 + j] += work[1 + j];
    }
    for (count i = 0; i < n; i++) {
        work[i] = table[i * width] + job->unknown[t * n + i] + job->offset[t * n + i];
        for (count j = 0; j < n; j++) work[i] += table[i * width + 1 + j] * (x[j] - z[j]);
    }
    for (count i = 0; i < n; i++) x[i] = work[i];

    sandwich(n, table + 1, width, 1, P, work);
    return 1;
}

/* Take in the readings of row t, one at a time, and leave out those that are NaN. */
static void correct(const Track *job, count t, double *x, double *P, double *work)
{
    const count n = job->states, outputs = job->outputs;
    double *table = job->sensors + t * outputs * (1 + n), *z = work, *spread = work + n;
    clip(n, job->wide, x, z);
    ((Sense *)job->sense)(z, job->acted + t * job->inputs, job->sense_numbers, table);
    if (!finite(outputs * (1 + n), table)) {
        clip(n, job->narrow, x, z);
        ((Sense *)job->sense)(z, job->acted + t * job->inputs, job->sense_numbers, table);
    }
    for (count o = 0; o < outputs; o++) {
        double *H = table + o * (1 + n) + 1;
        double expected = H[-1], variance = job->measurement[o];
        apply(n, P, H, spread);
        for (count i = 0; i < n; i++) {
            expected += H[i] * (x[i] - z[i]);
            variance += H[i] * spread[i];
        }
        if (variance < job->measurement[o]) variance = job->measurement[o];
        if (job->angles[o]) {
            /* An angle is moved by whole turns to its reading, or else to where it was a row before. */
            const double y = job->y[t * outputs + o];
            const double near = y == y ? y : job->first[t] ? expected : job->expected[(t - 1) * outputs + o];
            const double turns = (near - expected) / TURN;
            const double shift = turns * turns < 1e18 ? TURN * (long long)(turns + (turns < 0 ? -0.5 : 0.5)) : 0.0;
            H[-1] += shift, expected += shift;
        }
        job->expected[t * outputs + o] = expected;
        job->variance[t * outputs + o] = variance;
        const double error = job->y[t * outputs + o] - expected;
        if (error != error) continue;
        for (count i = 0; i < n; i++) x[i] += spread[i] * error / variance;
        condition(n, P, H, spread, variance, job->measurement[o], work + 2 * n);
    }
    /* From here on, the table gives the outputs at the filtered state. */
    for (count o = 0; o < outputs; o++)
        for (count i = 0; i < n; i++) table[o * (1 + n)] += table[o * (1 + n) + 1 + i] * (x[i] - z[i]);
}

/* Returns -1, or the first row whose dynamics are not finite. */
long long track(const Track *job)
{
    const count n = job->states;
    double *x = job->work, *P = job->covariance, *work = x + n;
    for (count t = 0; t < job->rows; t++) {
        if (job->first[t]) {
            for (count i = 0; i < n; i++) x[i] = job->start[t * n + i];
            for (count c = 0; c < n * n; c++) P[c] = 0.0;
        } else if (!predict(job, t, x, P, work)) {
            return t;
        }
        for (count i = 0; i < n; i++) {
            P[i * n + i] += job->process[t * n + i];
            job->predicted[t * n + i] = x[i];
        }
        correct(job, t, x, P, work);
        for (count i = 0; i < n; i++) job->filtered[t * n + i] = x[i];
    }
    return -1;
}
