typedef long long count;

/* Most entries of a plant's matrices are zero, above all with lags, so the loops here pass over zeros. */

/* out = A in, for an n by n matrix whose entry (i, j) is A[i * row + j * column], and n rows of w numbers. */
static inline void multiply(count n, count w, const double *A, count row, count column,
                            const double *restrict in, double *restrict out)
{
    for (count i = 0; i < n; i++, out += w) {
        count j = 0;
        while (j < n - 1 && A[i * row + j * column] == 0.0) j++;
        const double first = A[i * row + j * column];
        for (count c = 0; c < w; c++) out[c] = first * in[j * w + c];
        for (j++; j < n; j++) {
            const double factor = A[i * row + j * column];
            if (factor == 0.0) continue;
            for (count c = 0; c < w; c++) out[c] += factor * in[j * w + c];
        }
    }
}

/* S = A S A' for a symmetric S, with A as above. `work` holds n * n numbers. */
static inline void sandwich(count n, const double *A, count row, count column, double *S, double *work)
{
    multiply(n, n, A, row, column, S, work);
    for (count i = 0; i < n; i++)
        for (count j = 0; j < n; j++) S[j * n + i] = work[i * n + j];
    multiply(n, n, A, row, column, S, work);
    for (count i = 0; i < n; i++)
        for (count j = 0; j <= i; j++) S[i * n + j] = S[j * n + i] = work[j * n + i];
}

/* out = S v, for a symmetric S. */
static inline void apply(count n, const double *restrict S, const double *v, double *restrict out)
{
    for (count i = 0; i < n; i++) out[i] = 0.0;
    for (count j = 0; j < n; j++)
        if (v[j] != 0.0)
            for (count i = 0; i < n; i++) out[i] += S[j * n + i] * v[j];
}

/* The covariance P after a reading H x + N(0, R), given `spread` = P H and the reading's whole `variance`.
 * This is Joseph's form, which stays positive where a precise reading meets a vague state. `work` holds n numbers. */
static inline void condition(count n, double *restrict P, const double *H, const double *restrict spread,
                             double variance, double R, double *restrict work)
{
    const double scale = 1.0 / variance;
    for (count i = 0; i < n; i++) {
        work[i] = -spread[i] * scale * R;
        for (count j = 0; j < n; j++) P[i * n + j] -= spread[i] * scale * spread[j];
    }
    for (count j = 0; j < n; j++)
        if (H[j] != 0.0)
            for (count i = 0; i < n; i++) work[i] += P[i * n + j] * H[j];
    for (count i = 0; i < n; i++)
        for (count j = 0; j <= i; j++) {
            const double twice = P[i * n + j] + P[j * n + i] - (work[i] * spread[j] + work[j] * spread[i]) * scale;
            P[i * n + j] = P[j * n + i] = 0.5 * twice;
        }
}
