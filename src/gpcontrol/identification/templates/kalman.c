/* A Kalman filter and disturbance smoother that carry many right-hand sides at once (de Jong's
 * augmented filter). The model is
 *
 *     x[t] = A[t] x[t-1] + U[t] [theta; 1] + N(0, diag Q[t]),    y[t] = H[t] x[t] + N(0, diag R),
 *
 * with n states and q outputs. Every mean is affine in theta, so it is a row of w numbers, the last
 * of which is the constant. Readings are taken one at a time, and those that are NaN are left out. */

{% include "condition.c" %}

/* out = A in, or A' in, for an n by n matrix A. Tiny values are flushed: subnormals are slow. */
static void multiply(count n, count w, const double *A, count row, count column,
                     const double *restrict in, double *restrict out)
{
    for (count i = 0; i < n; i++) {
        double *o = out + i * w;
        for (count c = 0; c < w; c++) o[c] = 0.0;
        for (count j = 0; j < n; j++) {
            const double factor = A[i * row + j * column];
            if (factor == 0.0) continue;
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
 * its standard deviation), of `gain` and of `std`. */
void kalman_filter(count rows, count n, count q, count w, const double *A, const double *U, const double *Q,
                   const double *H, const double *y, const double *R, double *mean, double *P,
                   double *innovation, double *gain, double *std, double *work)
{
    for (count t = 0; t < rows; t++, A += n * n, U += n * w, Q += n) {
        multiply(n, w, A, n, 1, mean, work);
        for (count c = 0; c < n * w; c++) mean[c] = work[c] + U[c];
        sandwich(n, A, n, 1, P, work);
        for (count i = 0; i < n; i++) P[i * n + i] += Q[i];
        for (count o = 0; o < q; o++, H += n, y++) {
            if (*y != *y) continue;
            double *restrict e = innovation, variance = R[o];
            for (count c = 0; c < w; c++) e[c] = 0.0;
            e[w - 1] = *y;
            for (count i = 0; i < n; i++) {
                gain[i] = 0.0;
                for (count j = 0; j < n; j++) gain[i] += P[i * n + j] * H[j];
                if (H[i] == 0.0) continue;
                variance += H[i] * gain[i];
                for (count c = 0; c < w; c++) e[c] -= H[i] * mean[i * w + c];
            }
            if (variance < R[o]) variance = R[o];
            condition(n, P, H, gain, variance, R[o], work);
            for (count j = 0; j < n; j++) {
                const double k = gain[j] /= variance;
                for (count c = 0; c < w; c++) mean[j * w + c] += k * e[c];
            }
            *std = __builtin_sqrt(variance);
            const double scale = 1.0 / *std;
            for (count c = 0; c < w; c++) e[c] *= scale;
            innovation += w, gain += n, std++;
        }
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
void kalman_smooth(count rows, count readings, count n, count q, count w, const double *A, const double *H,
                   const double *y, const double *innovation, const double *gain, const double *std,
                   double *adjoint, double *dQ, double *dR, double *N, double *work)
{
    for (count t = rows - 1; t >= 0; t--) {
        double *r = adjoint + t * n * w;
        if (t < rows - 1) {
            multiply(n, w, A + (t + 1) * n * n, 1, n, r + n * w, r);
            sandwich(n, A + (t + 1) * n * n, 1, n, N, work);
        }
        for (count o = q - 1; o >= 0; o--) {
            if (y[t * q + o] != y[t * q + o]) continue;
            readings--;
            const double *k = gain + readings * n, *h = H + (t * q + o) * n, scale = 1.0 / std[readings];
            double *restrict u = work;
            for (count c = 0; c < w; c++) u[c] = scale * innovation[readings * w + c];
            for (count j = 0; j < n; j++)
                for (count c = 0; c < w; c++) u[c] -= k[j] * r[j * w + c];
            for (count i = 0; i < n; i++)
                if (h[i] != 0.0)
                    for (count c = 0; c < w; c++) r[i * w + c] += h[i] * u[c];
            const double square = squared_norm(w, u);
            double D = scale * scale;
            for (count j = 0; j < n; j++) {
                u[j] = 0.0;
                for (count l = 0; l < n; l++) u[j] += N[j * n + l] * k[l];
                D += k[j] * u[j];
            }
            for (count i = 0; i < n; i++)
                for (count j = 0; j < n; j++) N[i * n + j] += D * h[i] * h[j] - h[i] * u[j] - u[i] * h[j];
            dR[o] += 0.5 * (square - D);
        }
        for (count i = 0; i < n; i++) dQ[t * n + i] = 0.5 * (squared_norm(w, r + i * w) - N[i * n + i]);
    }
}
