/* A `vec` is LANES numbers on which arithmetic acts at once. The compiler maps it onto the processor's registers. */

enum { LANES = {{ lanes }} };
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef long long mask __attribute__((vector_size(8 * LANES))); /* A comparison sets all of a lane's bits, or none. */

/* No bits of the solver are certified, so its sums may use fused multiply-add. */
#pragma STDC FP_CONTRACT ON

#define INLINE static inline __attribute__((always_inline))

INLINE vec all(double value) { return value - (vec){0}; }
INLINE vec where(mask chosen, vec a, vec b) { return (vec)((chosen & (mask)a) | (~chosen & (mask)b)); }
INLINE vec sizes(vec a) { return (vec)((mask)a & 0x7fffffffffffffff); }
INLINE vec finite_or(vec a, double otherwise) { return where((mask)(sizes(a) < {{ huge }}), a, all(otherwise)); }
