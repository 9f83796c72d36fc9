/* A Kalman filter and disturbance smoother that carry many right-hand sides at once (de Jong's
 * augmented filter). The model is
 *
 *     x[t] = A[t] x[t-1] + U[t] [theta; 1] + N(0, diag Q[t]),    y[t] = x[t] + N(0, diag R),
 *
 * with n states. Every mean is affine in theta, so it is a row of w numbers, the last of which is
 * the constant. Readings are taken one at a time, and those that are NaN are left out. */

typedef long long count;

/* out = A in, or A' in, for an n by n matrix A. Tiny values are flushed: subnormals are slow. */
static void multiply(count n, count w, const double *A, count row, count column,
                     const double *restrict in, double *restrict out)
{
    for (count i = 0; i < n; i++) {
        double *o = out + i * w;
        for (count c = 0; c < w; c++) o[c] = 0.0;
        for (count j = 0; j < n; j++) {
            const double factor = A[i * row + j * column];
            for (count c = 0; c < w; c++) o[c] += factor * in[j * w + c];
        }
        for (count c = 0; c < w; c++) o[c] = __builtin_fabs(o[c]) < 1e-100 ? 0.0 : o[c];
    }
}

/* S = A S A', or A' S A, for a symmetric S. */
static void sandwich(count n, const double *A, count row, count column, double *S, double *work)
{
    multiply(n, n, A, row, column, S, work);
    for (count i = 0; i < n; i++)
        for (count j = 0; j <= i; j++) {
            double sum = 0.0;
            for (count k = 0; k < n; k++) sum += work[i * n + k] * A[j * row + k * column];
            S[i * n + j] = S[j * n + i] = sum;
        }
}

/* `mean` and `P` carry the state in and out. Each reading gets a row of `innovation` (divided by
 * its standard deviation), of `gain` and of `std`. `filtered` is the constant column of the mean. */
void kalman_filter(count rows, count n, count w, const double *A, const double *U, const double *Q,
                   const double *y, const double *R, double *mean, double *P, double *innovation,
                   double *gain, double *std, double *filtered, double *work)
{
    for (count t = 0; t < rows; t++, A += n * n, U += n * w, Q += n, y += n, filtered += n) {
        multiply(n, w, A, n, 1, mean, work);
        for (count c = 0; c < n * w; c++) mean[c] = work[c] + U[c];
        sandwich(n, A, n, 1, P, work);
        for (count i = 0; i < n; i++) P[i * n + i] += Q[i];
        for (count i = 0; i < n; i++) {
            if (y[i] != y[i]) continue;
            const double variance = P[i * n + i] + R[i];
            double *restrict e = innovation;
            for (count c = 0; c < w; c++) e[c] = -mean[i * w + c];
            e[w - 1] += y[i];
            for (count j = 0; j < n; j++) {
                const double k = gain[j] = P[j * n + i] / variance;
                for (count c = 0; c < w; c++) mean[j * w + c] += k * e[c];
            }
            for (count j = 0; j < n; j++)
                for (count k = 0; k < n; k++) P[j * n + k] -= gain[j] * gain[k] * variance;
            /* The same values, without the cancellation. */
            for (count j = 0; j < n; j++) P[j * n + i] = P[i * n + j] = gain[j] * R[i];
            *std = __builtin_sqrt(variance);
            const double scale = 1.0 / *std;
            for (count c = 0; c < w; c++) e[c] *= scale;
            innovation += w, gain += n, std++;
        }
        for (count i = 0; i < n; i++) filtered[i] = mean[i * w + w - 1];
    }
}

static double squared_norm(count w, const double *v)
{
    double lane[4] = {0.0, 0.0, 0.0, 0.0};
    count c = 0;
    for (; c + 4 <= w; c += 4)
        for (count k = 0; k < 4; k++) lane[k] += v[c + k] * v[c + k];
    for (; c < w; c++) lane[0] += v[c] * v[c];
    return lane[0] + lane[1] + lane[2] + lane[3];
}

/* The columns of `innovation` must belong to independent standard normal variables, the constant
 * last. Then dQ and dR are the derivatives of the log evidence, and `adjoint` (rows, n, w), zero on
 * entry, is its derivative by U[t] [theta; 1]. `N` (n, n) and dR are zero on entry. */
void kalman_smooth(count rows, count readings, count n, count w, const double *A, const double *y,
                   const double *innovation, const double *gain, const double *std, double *adjoint,
                   double *dQ, double *dR, double *N, double *work)
{
    for (count t = rows - 1; t >= 0; t--) {
        double *r = adjoint + t * n * w;
        if (t < rows - 1) {
            multiply(n, w, A + (t + 1) * n * n, 1, n, r + n * w, r);
            sandwich(n, A + (t + 1) * n * n, 1, n, N, work);
        }
        for (count i = n - 1; i >= 0; i--) {
            if (y[t * n + i] != y[t * n + i]) continue;
            readings--;
            const double *k = gain + readings * n, scale = 1.0 / std[readings];
            double *restrict u = work;
            for (count c = 0; c < w; c++) u[c] = scale * innovation[readings * w + c];
            for (count j = 0; j < n; j++)
                for (count c = 0; c < w; c++) u[c] -= k[j] * r[j * w + c];
            for (count c = 0; c < w; c++) r[i * w + c] += u[c];
            const double square = squared_norm(w, u);
            double D = scale * scale;
            for (count j = 0; j < n; j++) {
                u[j] = 0.0;
                for (count l = 0; l < n; l++) u[j] += N[j * n + l] * k[l];
                D += k[j] * u[j];
            }
            for (count j = 0; j < n; j++) N[i * n + j] -= u[j], N[j * n + i] -= u[j];
            N[i * n + i] += D;
            dR[i] += 0.5 * (square - D);
        }
        for (count i = 0; i < n; i++) dQ[t * n + i] = 0.5 * (squared_norm(w, r + i * w) - N[i * n + i]);
    }
}
