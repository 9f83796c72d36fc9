/* A Kalman filter and disturbance smoother that carry many right-hand sides at once (de Jong's
 * augmented filter). The model is
 *
 *     x[t] = A[t] x[t-1] + U[t] [theta; 1] + N(0, diag Q[t]),    y[t] = H[t] x[t] + N(0, diag R),
 *
 * with n states and q outputs. Every mean is affine in theta, so it is a row of w numbers, the last
 * of which is the constant. Readings are taken one at a time, and those that are NaN are left out. */

{% include "covariance.c" %}

/* Subnormal numbers are slow, so every few rows those on their way there are set to zero. */
static inline void flush(count t, count size, double *values)
{
    if (t % 8) return;
    for (count c = 0; c < size; c++) values[c] = __builtin_fabs(values[c]) < 1e-100 ? 0.0 : values[c];
}

static inline void add(count w, const double *restrict in, double *restrict out)
{
    for (count c = 0; c < w; c++) out[c] += in[c];
}

/* U is given in two parts. `dense` (rows, n, w - gps * m) lacks the columns of the weights, which begin at `split`. Of
 * those, GP k has m, and only in the row of its state, `owners[k]`: `features` is (gps, rows, m).
 *
 * `mean` and `P` carry the state in and out. Each reading gets a row of `innovation` (divided by its standard
 * deviation), of `gain` and of `std`. */
void kalman_filter(count rows, count n, count q, count w, count split, count gps, count m, const int *owners,
                   const double *A, const double *dense, const double *features, const double *Q,
                   const double *H, const double *y, const double *R, double *mean, double *P,
                   double *innovation, double *gain, double *std, double *work)
{
    const count rest = w - gps * m - split;
    double *const carried = mean, *spare = work + n * n;
    for (count t = 0; t < rows; t++, A += n * n, Q += n) {
        double *const before = mean;
        multiply(n, w, A, n, 1, before, mean = spare), spare = before;
        flush(t, n * w, mean);
        for (count i = 0; i < n; i++, dense += split + rest) {
            add(split, dense, mean + i * w);
            add(rest, dense + split, mean + (i + 1) * w - rest);
        }
        for (count k = 0; k < gps; k++) add(m, features + (k * rows + t) * m, mean + owners[k] * w + split + k * m);
        sandwich(n, A, n, 1, P, work);
        flush(t, n * n, P);
        for (count i = 0; i < n; i++) P[i * n + i] += Q[i];
        for (count o = 0; o < q; o++, H += n, y++) {
            if (*y != *y) continue;
            double *restrict e = innovation, variance = R[o];
            for (count c = 0; c < w; c++) e[c] = 0.0;
            e[w - 1] = *y;
            apply(n, P, H, gain);
            for (count i = 0; i < n; i++) {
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
    for (count c = 0; c < n * w; c++) carried[c] = mean[c];
}

static double squared_norm(count w, const double *v)
{
    double lane[16] = {0.0};
    count c = 0;
    for (; c + 16 <= w; c += 16)
        for (count k = 0; k < 16; k++) lane[k] += v[c + k] * v[c + k];
    for (count k = 0; c + k < w; k++) lane[k] += v[c + k] * v[c + k];
    for (count half = 8; half; half /= 2) add(half, lane + half, lane);
    return lane[0];
}

/* The columns of `innovation` must belong to independent standard normal variables, the constant
 * last. Then dQ and dR are the derivatives of the log evidence, and `adjoint` (gps, rows, w) is its derivative by
 * U[t] [theta; 1] in the rows of the `owners`. `N` (n, n), dR and `work` are zero on entry. */
void kalman_smooth(count rows, count readings, count n, count q, count w, count gps, const int *owners,
                   const double *A, const double *H, const double *y, const double *innovation, const double *gain,
                   const double *std, double *adjoint, double *dQ, double *dR, double *N, double *work)
{
    double *r = work + n * n + w, *spare = r + n * w;
    for (count t = rows - 1; t >= 0; t--) {
        if (t < rows - 1) {
            double *const after = r;
            multiply(n, w, A + (t + 1) * n * n, 1, n, after, r = spare), spare = after;
            sandwich(n, A + (t + 1) * n * n, 1, n, N, work);
            flush(t, n * w, r), flush(t, n * n, N);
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
            apply(n, N, k, u);
            for (count j = 0; j < n; j++) D += k[j] * u[j];
            for (count i = 0; i < n; i++)
                for (count j = 0; j < n; j++) N[i * n + j] += D * h[i] * h[j] - h[i] * u[j] - u[i] * h[j];
            dR[o] += 0.5 * (square - D);
        }
        for (count i = 0; i < n; i++) dQ[t * n + i] = 0.5 * (squared_norm(w, r + i * w) - N[i * n + i]);
        for (count k = 0; k < gps; k++)
            for (count c = 0; c < w; c++) adjoint[(k * rows + t) * w + c] = r[owners[k] * w + c];
    }
}
