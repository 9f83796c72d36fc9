/* Number `index` of a stream of random bits (SplitMix64). */
static inline uint64_t random_bits(uint64_t seed, uint64_t index)
{
    uint64_t bits = seed + index * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* Standard normal numbers, by Box and Muller's method: the `count` from number `first` on, of each lane's stream. That
 * stream's seed is number 0 of the run's own, which nothing else uses. */
__attribute__((noinline)) static void normals(const int64_t *seeds, long first, int count, vec *result)
{
    for (int i = 0; i < count; i += 2) {
        vec pair[2];
#ifdef __clang__
#pragma clang loop unroll(disable) vectorize(assume_safety) vectorize_width(LANES)
#endif
        for (int l = 0; l < LANES; l++) {
            const uint64_t seed = random_bits(seeds[l], 0), index = 2 * (first + i);
            const double radius = math_sqrt(-2 * math_log((double)(int64_t)((random_bits(seed, index) >> 11) + 1) * 0x1p-53));
            const double angle = (double)(int64_t)(random_bits(seed, index + 1) >> 11) * (0x1p-53 * 6.283185307179586);
            LANE(pair, 0) = radius * math_cos(angle), LANE(pair, 1) = radius * math_sin(angle);
        }
        result[i] = pair[0];
        if (i + 1 < count) result[i + 1] = pair[1];
    }
}
