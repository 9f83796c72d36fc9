typedef long long count;

/* The covariance P after a reading H x + N(0, R), given `spread` = P H and the reading's whole `variance`.
 * This is Joseph's form, which stays positive where a precise reading meets a vague state. `work` holds n numbers. */
static void condition(count n, double *P, const double *H, const double *spread, double variance, double R,
                      double *work)
{
    const double scale = 1.0 / variance;
    for (count i = 0; i < n; i++) {
        work[i] = -spread[i] * scale * R;
        for (count j = 0; j < n; j++) {
            P[i * n + j] -= spread[i] * scale * spread[j];
            work[i] += P[i * n + j] * H[j];
        }
    }
    for (count i = 0; i < n; i++)
        for (count j = 0; j <= i; j++) {
            const double twice = P[i * n + j] + P[j * n + i] - (work[i] * spread[j] + work[j] * spread[i]) * scale;
            P[i * n + j] = P[j * n + i] = 0.5 * twice;
        }
}
